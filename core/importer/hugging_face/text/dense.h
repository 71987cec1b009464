// sentence-transformers' module Dense: a linear layer with weights of its own. Thread-safe.

#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "core/importer/hugging_face/registry.h"
#include "core/importer/json_config.h"
#include "core/importer/manifest_writer.h"

namespace kiln {

// Continues from the latest node. `path` is the module's folder within the checkpoint's, and
// `config` its config.json.
absl::Status WriteDense(const Checkpoint& checkpoint, const std::filesystem::path& path,
                        const Config& config, ManifestWriter& writer);

}  // namespace kiln
