// The modules that sentence-transformers puts after an encoder. Each takes its own config.json, and
// continues from the latest node. Thread-safe.

#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "core/importer/json_config.h"
#include "core/importer/manifest_writer.h"

namespace kiln {

// Pools the tokens that the input `attention_mask` keeps. Returns a few words for how.
absl::StatusOr<std::string> WritePooling(const Config& config, ManifestWriter& writer);

absl::Status WriteNormalize(const Config& config, ManifestWriter& writer);

}  // namespace kiln
