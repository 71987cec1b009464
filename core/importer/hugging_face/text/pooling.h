// sentence-transformers' modules Pooling, Normalize and SpladePooling. Each takes its own
// config.json, and continues from the latest node. Thread-safe.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/importer/json_config.h"
#include "core/importer/manifest_writer.h"

namespace kiln {

// The library's names for the modes, in the order in which their results are joined.
std::vector<std::string> PoolingModes(const Config& config);

// Whether the graph needs the input `pooling_mask`.
bool LeavesOutPrompt(const Config& config);

// Pools the tokens that the inputs' masks keep. Returns a few words for how.
absl::StatusOr<std::string> WritePooling(const Config& config, ManifestWriter& writer);

absl::Status WriteNormalize(const Config& config, ManifestWriter& writer);

// Pools a masked-language head's logits. With an empty config, that is SPLADE's usual maximum.
absl::Status WriteSplade(const Config& config, ManifestWriter& writer);

// Keeps the `count` largest numbers of each sparse embedding, and makes the others 0.
void WriteLargest(int64_t count, ManifestWriter& writer);

}  // namespace kiln
