// What `kiln init` copies and writes.

#pragma once

#include <filesystem>
#include <map>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/importer/importer.h"

namespace kiln {

// Each file to copy, by its path within the folder that it goes to.
using Copies = std::map<std::filesystem::path, std::filesystem::path>;

// The files that the draft needs, and the configuration and labels that lie beside them.
absl::StatusOr<Copies> FilesOfModel(const Draft& draft);

// Writes the copies and then the manifest. Without `force`, it writes nothing if a file with other
// content is in the way.
absl::Status WriteModelFolder(const std::filesystem::path& folder, const Copies& copies,
                              std::string_view manifest, bool force);

}  // namespace kiln
