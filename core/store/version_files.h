// All of a version's files, as uploads, exports and publishing carry them. Thread-safe.

#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/os/disk.h"

namespace kiln {

// The most files and subfolders that a version may have, and their deepest nesting.
inline constexpr size_t kMaxVersionFiles = 10'000;
inline constexpr size_t kMaxVersionDepth = 16;

// Fails unless `path` is plain names with "/" between them, and so cannot leave its folder.
absl::Status CheckRelativePath(std::string_view path);

// The files of the version in `folder`, by their sorted relative paths. `place` is its model's
// folder or lone record. Hidden names are passed over, and so are links to folders outside it.
absl::StatusOr<std::vector<std::string>> ListVersionFiles(const std::filesystem::path& place,
                                                          const std::filesystem::path& folder,
                                                          bool subfolders = true);

// Makes the subfolders that lead to the file at the relative `path`, durably.
absl::Status MakeSubfolders(const std::filesystem::path& folder, const std::string& path,
                            Disk& disk);

// Writes the file at the relative `path` durably, and makes the subfolders that lead to it. Errors
// name the file.
absl::Status WriteVersionFile(const std::filesystem::path& folder, const std::string& path,
                              ByteSource content, Disk& disk);

}  // namespace kiln
