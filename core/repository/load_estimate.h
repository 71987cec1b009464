// How much memory to grant a load at first.

#pragma once

#include <cstddef>
#include <filesystem>

namespace kiln {

// `version` is a version's folder, or a record. A load that needs more is run again with more, so a
// low estimate costs time, and a high one keeps other loads waiting. Thread-safe.
size_t EstimateLoad(const std::filesystem::path& version);

// The size of its weights as they are stored.
size_t EstimateWeights(const std::filesystem::path& version);

}  // namespace kiln
