#include "core/store/scan.h"

#include "absl/hash/hash.h"
#include "core/store/directory.h"
#include "core/store/pin.h"

namespace kiln {

Scan Scan::Of(const std::filesystem::path& place) {
  const absl::StatusOr<VersionPaths> paths = FindVersions(place);
  Scan scan{paths.status(), ReadPin(place)};
  scan.misnamed = DescribeMisnamedVersions(place);
  scan.stamp =
      absl::HashOf(scan.error.code(), scan.misnamed,
                   scan.pin.ok() ? scan.pin->SerializeAsString() : scan.pin.status().ToString());
  for (const auto& [number, path] : paths.value_or(VersionPaths())) {
    scan.versions[number] = {path, Stamp(path), HasManifest(path)};
    scan.stamp = absl::HashOf(scan.stamp, number, scan.versions[number].stamp);
  }
  return scan;
}

}  // namespace kiln
