// The record of a folder that has no manifest. Thread-safe.

#pragma once

#include <filesystem>

#include "absl/status/statusor.h"

namespace kiln {

// The record whose modules the folder exposes: its only one, or else the one that a Hugging Face
// library would load.
absl::StatusOr<std::filesystem::path> FindExposedRecord(const std::filesystem::path& folder);

// Whether `file` is `record`, or the only shard of it.
bool IsWholeRecord(const std::filesystem::path& file, const std::filesystem::path& record);

}  // namespace kiln
