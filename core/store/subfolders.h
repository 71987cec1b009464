// The subfolders of a version that loading it reads. Thread-safe.

#pragma once

#include <filesystem>
#include <set>

namespace kiln {

// Those that the version's manifest names or, if it has none, sentence-transformers' modules.json.
// A file that cannot be read names none.
std::set<std::filesystem::path> SubfoldersInUse(const std::filesystem::path& version);

}  // namespace kiln
