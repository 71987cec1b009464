#include "core/store/scan.h"

#include "absl/hash/hash.h"
#include "core/store/directory.h"
#include "core/store/pin.h"

namespace kiln {

Survey Survey::Of(const std::filesystem::path& place) {
  const absl::StatusOr<VersionPaths> paths = FindVersions(place);
  Survey survey{paths.status(), ReadPin(place)};
  survey.misnamed = DescribeMisnamedVersions(place);
  survey.stamp = absl::HashOf(
      survey.error.code(), survey.misnamed,
      survey.pin.ok() ? survey.pin->SerializeAsString() : survey.pin.status().ToString());
  for (const auto& [number, path] : paths.value_or(VersionPaths())) {
    survey.versions[number] = {path, Stamp(path), HasManifest(path)};
    survey.stamp = absl::HashOf(survey.stamp, number, survey.versions[number].stamp);
  }
  return survey;
}

}  // namespace kiln
