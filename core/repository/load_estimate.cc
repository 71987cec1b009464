#include "core/repository/load_estimate.h"

#include <algorithm>
#include <system_error>
#include <vector>

#include "core/os/files.h"
#include "core/store/directory.h"

namespace kiln {

namespace fs = std::filesystem;

// A load holds its record and the weights that it packs from it, which may be twice as wide.
size_t EstimateLoad(const fs::path& version) {
  const absl::StatusOr<FolderListing> listing = ListFolder(version);
  size_t bytes = 0;
  for (const fs::path& file : listing.ok() ? listing->files : std::vector{version}) {
    std::error_code unreadable;
    const size_t size = fs::file_size(file, unreadable);
    if (!unreadable) bytes = std::max(bytes, size);
  }
  return (HasManifest(version) ? 3 * bytes : bytes) + bytes / 4 + (4 << 20);
}

}  // namespace kiln
