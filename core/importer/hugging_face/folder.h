// Writes the manifest for a folder that transformers, sentence-transformers or timm saved. The
// model computes what that library computes, or is refused by name. Thread-safe.

#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "core/importer/hugging_face/registry.h"
#include "core/importer/json_config.h"
#include "core/importer/manifest_writer.h"

namespace kiln {

// `config` is the folder's config.json. A config.json that Burn saved may hold any keys that its
// user chose.
bool IsHuggingFaceFolder(const std::filesystem::path& folder, const Config& config);

// model.safetensors, or else the index of its shards, if `folder` has either.
std::optional<std::filesystem::path> FindUsualRecord(const std::filesystem::path& folder);

// `folder` has config.json. Returns the file that the library would load. Nothing if that file is
// missing but `records`, the folder's records, include another that the user may mean.
absl::StatusOr<std::optional<std::filesystem::path>> ChooseHuggingFaceRecord(
    const std::filesystem::path& folder, const Config& config,
    std::span<const std::filesystem::path> records);

// `file` is where the checkpoint's record was read from. Returns a few words for the model.
absl::StatusOr<std::string> WriteHuggingFace(const Checkpoint& checkpoint,
                                             const std::filesystem::path& file,
                                             ManifestWriter& writer);

}  // namespace kiln
