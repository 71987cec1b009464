// Reads a version's folder into a Model: its files, its graph, its tasks and its first runs.

#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "core/model/model.h"

namespace kiln {

// For a folder that has a manifest.
absl::StatusOr<Model> ReadFolder(const std::filesystem::path& folder, const LoadOptions& options,
                                 const Context& context, const TrialRunner& runner);

// For a Hugging Face folder. One that cannot be imported gives a model with only its record, unless
// `options` say `import_only`.
absl::StatusOr<Model> ImportFolder(const std::filesystem::path& folder, const LoadOptions& options,
                                   const Context& context, const TrialRunner& runner);

// Reads `file`, which is under `folder`, and adds what it read to the model's files.
absl::StatusOr<Record> ReadOwnRecord(const std::filesystem::path& folder,
                                     const std::filesystem::path& file, const RecordLimits& limits,
                                     Model& model);

}  // namespace kiln
