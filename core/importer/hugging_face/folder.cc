#include "core/importer/hugging_face/folder.h"

#include <algorithm>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/os/files.h"
#include "core/record/shards.h"

namespace kiln {
namespace {

constexpr std::string_view kAdapterFile = "adapter_config.json";

absl::Status RefuseAdapter(const std::filesystem::path& folder) {
  if (!IsThere(folder / kAdapterFile)) return absl::OkStatus();
  return absl::UnimplementedError(
      absl::StrCat(Printable((folder / kAdapterFile).native()),
                   ": Kiln does not implement adapters; save the model after PEFT's "
                   "merge_and_unload(), into a folder of its own"));
}

// The file that the config names in place of the usual one, or nothing.
absl::StatusOr<std::string> NamedRecord(const Config& config) {
  if (!config.Has("transformers_weights")) return "";
  std::string name = config.Text("transformers_weights");
  ABSL_RETURN_IF_ERROR(config.status());
  const bool safetensors = name.ends_with(".safetensors") || IsShardIndex(name);
  if (safetensors && name.find_first_of(std::string_view("/\0", 2)) == std::string::npos)
    return name;
  return config.Refuse(
      absl::StrCat("the transformers_weights ", Quoted(name),
                   "; it must name a safetensors file or index beside config.json"));
}

absl::Status NoHuggingFaceRecord(const std::filesystem::path& folder) {
  std::string_view cause = "it has no model.safetensors";
  if (IsThere(folder / "pytorch_model.bin") || IsThere(folder / "pytorch_model.bin.index.json")) {
    cause = "its weights are a pickle, pytorch_model.bin; save them as model.safetensors";
  }
  return absl::InvalidArgumentError(absl::StrCat(Printable(folder.native()), ": ", cause));
}

}  // namespace

bool IsHuggingFaceFolder(const std::filesystem::path& folder, const Config& config) {
  return config.Has("model_type") || config.Has("transformers_version") ||
         config.Has("architectures") || IsTimmConfig(config) || IsThere(folder / kAdapterFile);
}

std::optional<std::filesystem::path> FindUsualRecord(const std::filesystem::path& folder) {
  for (const std::string_view name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (IsThere(folder / name)) return folder / name;
  }
  return std::nullopt;
}

absl::StatusOr<std::optional<std::filesystem::path>> ChooseHuggingFaceRecord(
    const std::filesystem::path& folder, const Config& config,
    std::span<const std::filesystem::path> records) {
  ABSL_RETURN_IF_ERROR(RefuseAdapter(folder));
  ABSL_ASSIGN_OR_RETURN(const std::string named, NamedRecord(config));
  if (!named.empty()) return folder / named;
  if (std::optional<std::filesystem::path> usual = FindUsualRecord(folder)) return usual;
  const auto is_safetensors = [](const auto& file) { return file.extension() == ".safetensors"; };
  if (records.size() == 1 || !std::ranges::all_of(records, is_safetensors)) return std::nullopt;
  ABSL_RETURN_IF_ERROR(FindArchitecture(config).status());
  return NoHuggingFaceRecord(folder);
}

absl::StatusOr<std::string> WriteHuggingFace(const Checkpoint& checkpoint,
                                             const std::filesystem::path& file,
                                             ManifestWriter& writer) {
  const Config& config = checkpoint.config;
  ABSL_RETURN_IF_ERROR(RefuseAdapter(checkpoint.folder));
  ABSL_RETURN_IF_ERROR(RefuseAdapter(checkpoint.encoder_folder()));
  ABSL_ASSIGN_OR_RETURN(const Architecture architecture, FindArchitecture(config));
  ABSL_ASSIGN_OR_RETURN(const std::string named, NamedRecord(config));
  if (!named.empty() && named != file.filename()) {
    return absl::InvalidArgumentError(absl::StrCat(Printable(file.native()),
                                                   ": by transformers_weights in config.json, the ",
                                                   "model's weights are ", Quoted(named)));
  }

  writer.SetLayout("PYTORCH");
  const absl::StatusOr<std::string> written = architecture.write(checkpoint, writer);
  ABSL_RETURN_IF_ERROR(config.status());
  ABSL_ASSIGN_OR_RETURN(std::string summary, written);
  ABSL_RETURN_IF_ERROR(config.RefuseUnknown());
  for (const std::string_view path : writer.paths()) {
    if (checkpoint.Holds(path)) continue;
    return absl::InvalidArgumentError(absl::StrCat(Printable(checkpoint.folder.native()),
                                                   ": by its config.json the model has weights at ",
                                                   Quoted(path), ", but the record has none"));
  }
  writer.Introduce(
      absl::StrCat("Written by kiln init, from a Hugging Face folder: ", summary, "."));
  return summary;
}

}  // namespace kiln
