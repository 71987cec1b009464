// What sentence-transformers puts after an encoder: the modules in modules.json.

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/draft/hugging_face/registry.h"
#include "core/tensor/text.h"

namespace kiln {
namespace {

constexpr std::string_view kEmbeddingName = "sentence_embedding";

// In the order in which their results are joined.
std::vector<std::string> PoolingModes(const Config& config) {
  if (config.Has("pooling_mode")) return config.Texts("pooling_mode");
  // Older versions have a flag for each.
  constexpr std::pair<std::string_view, std::string_view> kFlags[] = {
      {"cls_token", "cls"},
      {"max_tokens", "max"},
      {"mean_tokens", "mean"},
      {"mean_sqrt_len_tokens", "mean_sqrt_len_tokens"},
      {"weightedmean_tokens", "weightedmean"},
      {"lasttoken", "lasttoken"}};
  std::vector<std::string> modes;
  for (const auto& [flag, mode] : kFlags) {
    if (config.Flag(absl::StrCat("pooling_mode_", flag))) modes.emplace_back(mode);
  }
  if (modes.empty()) modes.emplace_back("mean");
  return modes;
}

absl::StatusOr<std::string> WritePoolingModule(const Config& config, ManifestWriter& writer) {
  const std::vector<std::string> modes = PoolingModes(config);
  if (!config.Flag("include_prompt", true)) return config.Refuse("include_prompt: false");
  ABSL_RETURN_IF_ERROR(config.status());
  if (modes.empty()) return config.Refuse("an empty pooling_mode");
  const std::string tokens = writer.Latest("tokens");
  ManifestWriter::Node join = {.op = "cat { dim: 1 }"};
  writer.Section("Pooling");
  for (const std::string& mode : modes) {
    if (std::ranges::count(modes, mode) > 1) return config.Refuse("a repeated pooling mode");
    if (mode == "cls") {
      writer.Add({"", "", "slice { dim: 1 end: 1 }", {{"x", tokens}}});
      writer.Add({.op = "squeeze { dim: 1 }"});
    } else if (mode == "max" || mode == "mean") {
      writer.Add({.op = OpText(mode + "_dim", {"dim: 1 keep_dim: false"}),
                  .inputs = {{"x", tokens}, {"mask_keep", "attention_mask"}}});
    } else {
      return config.Refuse("the pooling mode " + Quoted(mode));
    }
    if (modes.size() == 1) break;
    join.inputs.emplace_back(join.inputs.empty() ? "x" : absl::StrCat("x", join.inputs.size()),
                             writer.Latest(mode));
  }
  if (modes.size() > 1) writer.Add(std::move(join));
  return absl::StrJoin(modes, " and ") + " pooling";
}

// The settings that lie beside modules.json.
absl::Status WriteSentenceSettings(const std::filesystem::path& folder, ManifestWriter& writer) {
  ABSL_ASSIGN_OR_RETURN(const Config whole,
                        Config::ReadIfThere(folder / "config_sentence_transformers.json"));
  ABSL_ASSIGN_OR_RETURN(const Config encoder,
                        Config::ReadIfThere(folder / "sentence_bert_config.json"));
  if (const int64_t width = whole.Count("truncate_dim", 0); width > 0) {
    writer.Add({.op = OpText("slice", {absl::StrCat("dim: 1 end: ", width)})});
  }
  if (const int64_t length = encoder.Count("max_seq_length", 0); length > 0) {
    writer.Comment(absl::StrCat("sentence-transformers cuts a text to ", length, " tokens."));
  }
  ABSL_RETURN_IF_ERROR(whole.status());
  return encoder.status();
}

}  // namespace

absl::StatusOr<std::string> WritePooling(const Checkpoint& checkpoint, ManifestWriter& writer) {
  ABSL_ASSIGN_OR_RETURN(const Config list, Config::ReadIfThere(checkpoint.folder / "modules.json"));
  const std::vector<Config> modules = list.Children();
  std::string pooling;
  for (const Config& module : modules) {
    const std::string type = module.Text("type");
    const std::string path = module.Text("path");
    ABSL_RETURN_IF_ERROR(list.status());
    const std::string kind =
        type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : "";
    if (&module == &modules.front() && kind == "Transformer") continue;
    if (kind == "Pooling" && pooling.empty()) {
      ABSL_ASSIGN_OR_RETURN(const Config config,
                            Config::Read(checkpoint.folder / path / "config.json"));
      ABSL_ASSIGN_OR_RETURN(pooling, WritePoolingModule(config, writer));
    } else if (kind == "Normalize" && !pooling.empty()) {
      ABSL_ASSIGN_OR_RETURN(const Config config,
                            Config::ReadIfThere(checkpoint.folder / path / "config.json"));
      for (const std::string_view key : {"module_input_name", "module_output_name"}) {
        if (const std::string name = config.Text(key, kEmbeddingName); name != kEmbeddingName) {
          return config.Refuse(absl::StrCat("the ", key, " ", Quoted(name)));
        }
      }
      writer.Add({.op = "l2_normalize {}"});
    } else {
      return list.Refuse("the module " + Quoted(type));
    }
  }
  if (pooling.empty()) return pooling;
  ABSL_RETURN_IF_ERROR(WriteSentenceSettings(checkpoint.folder, writer));
  writer.Output(kEmbeddingName);
  return pooling;
}

}  // namespace kiln
