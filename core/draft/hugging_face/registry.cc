#include "core/draft/hugging_face/registry.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/tensor/text.h"

namespace kiln {

bool Checkpoint::Holds(std::string_view path) const {
  return record.Find(path) != nullptr || !record.Under(path).empty();
}

std::string Checkpoint::ClassName() const {
  const std::vector<std::string> names = config.Texts("architectures");
  return names.empty() ? "" : names.back();
}

bool IsHuggingFaceConfig(const Config& config) {
  return config.Has("model_type") || config.Has("transformers_version") ||
         config.Has("architectures") || config.Has("pretrained_cfg");
}

absl::StatusOr<Architecture> FindArchitecture(const Config& config) {
  constexpr std::pair<std::string_view, Architecture> kModelTypes[] = {
      {"bert", WriteEncoder},        {"distilbert", WriteEncoder}, {"roberta", WriteEncoder},
      {"xlm-roberta", WriteEncoder}, {"camembert", WriteEncoder},  {"resnet", WriteResNet}};
  const bool timm = config.Has("pretrained_cfg");
  const std::string name = config.Text(timm ? "architecture" : "model_type");
  ABSL_RETURN_IF_ERROR(config.status());
  if (timm && IsTimmResNet(name)) return &WriteTimmResNet;
  if (name.empty()) {
    return config.Refuse(timm ? "a model with no architecture" : "a model with no model_type");
  }
  std::vector<std::string_view> known;
  for (const auto& [model_type, architecture] : kModelTypes) {
    if (!timm && name == model_type) return architecture;
    known.push_back(model_type);
  }
  return config.Refuse(absl::StrCat("the architecture ", Quoted(name), "; it knows ",
                                    absl::StrJoin(known, ", "), " and timm's plain ResNets"));
}

absl::StatusOr<std::string> WriteHuggingFace(Architecture architecture,
                                             const Checkpoint& checkpoint, ManifestWriter& writer) {
  // auto_map names code of the model's own, which may do anything.
  ABSL_RETURN_IF_ERROR(checkpoint.config.RefuseAny({"auto_map", "quantization_config"}));
  writer.SetLayout("PYTORCH");
  absl::StatusOr<std::string> summary = architecture(checkpoint, writer);
  ABSL_RETURN_IF_ERROR(checkpoint.config.status());
  ABSL_RETURN_IF_ERROR(summary.status());
  for (const std::string_view path : writer.paths()) {
    if (checkpoint.Holds(path)) continue;
    return absl::InvalidArgumentError(absl::StrCat(Printable(checkpoint.folder.native()),
                                                   ": by its config.json the model has weights at ",
                                                   Quoted(path), ", but the record has none"));
  }
  return summary;
}

absl::StatusOr<std::string> ActivationOp(const Config& config, std::string_view key,
                                         std::string_view fallback) {
  constexpr std::string_view kTanhGelu = "gelu { approximate: true }";
  constexpr std::pair<std::string_view, std::string_view> kActivations[] = {
      {"gelu", "gelu {}"},          {"gelu_python", "gelu {}"},
      {"gelu_new", kTanhGelu},      {"gelu_fast", kTanhGelu},
      {"gelu_accurate", kTanhGelu}, {"gelu_pytorch_tanh", kTanhGelu},
      {"relu", "relu {}"},          {"leaky_relu", "leaky_relu {}"},
      {"silu", "silu {}"},          {"swish", "silu {}"},
      {"tanh", "tanh {}"},          {"sigmoid", "sigmoid {}"}};
  const std::string name = config.Text(key, fallback);
  for (const auto& [known, op] : kActivations) {
    if (name == known) return std::string(op);
  }
  return config.Refuse(absl::StrCat("the ", key, " ", Quoted(name)));
}

void WriteLogits(const Config& config, ManifestWriter& writer) {
  constexpr size_t kMostLabels = 20;
  const Config labels = config.At("id2label");
  const size_t count = labels.Keys().size();
  if (count > kMostLabels) {
    writer.Comment(absl::StrCat("The ", count, " classes are id2label in config.json."));
  } else if (count > 1) {
    std::vector<std::string> names;
    names.reserve(count);
    for (size_t id = 0; id < count; ++id) names.push_back(labels.Text(absl::StrCat(id), "?"));
    writer.Comment(absl::StrCat("The classes, in order: ", absl::StrJoin(names, ", "), "."));
  }
  writer.Output("logits");
}

}  // namespace kiln
