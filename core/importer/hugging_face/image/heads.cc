#include "core/importer/hugging_face/image/heads.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/importer/hugging_face/transformers.h"
#include "core/os/files.h"

namespace kiln {

absl::Status RefuseModules(const Checkpoint& checkpoint) {
  if (!IsThere(checkpoint.folder / "modules.json")) return absl::OkStatus();
  return checkpoint.config.Refuse("this kind of model with a modules.json");
}

absl::StatusOr<bool> ClassifiesImages(const Checkpoint& checkpoint, std::string_view family,
                                      bool reads_modules) {
  const Config& config = checkpoint.config;
  ABSL_RETURN_IF_ERROR(CheckTransformersKeys(config));
  // Many versions saved is_decoder for every model. The others choose the outputs of a backbone,
  // which is refused.
  config.Ignore({"_out_features", "_out_indices", "is_decoder", "out_features", "out_indices",
                 "stage_names"});
  // With no mask, these two give the same.
  ABSL_RETURN_IF_ERROR(config.RefuseUnless("attn_implementation", {"eager", "sdpa"}));
  const std::string name = ClassName(config);
  const bool bare = name.empty() || name == absl::StrCat(family, "Model");
  if (!bare || !reads_modules) {
    ABSL_RETURN_IF_ERROR(RefuseModules(checkpoint));
  }
  if (bare) return false;
  if (name != absl::StrCat(family, "ForImageClassification")) {
    return config.Refuse("the head of " + Quoted(name));
  }
  if (config.Json("num_labels") == "0" || config.Json("id2label") == "{}") {
    return config.Refuse("a classifier whose num_labels or id2label gives it no classes");
  }
  return true;
}

std::string WriteImageClassifier(const Checkpoint& checkpoint, const PixelInput& input,
                                 std::string_view path, ManifestWriter& writer) {
  writer.Add({"", std::string(path), "linear {}"});
  WriteLogits(checkpoint.config, writer);
  WriteImageModel(checkpoint, input, "logits", checkpoint.Rows(path), writer);
  return "a classifier";
}

std::string WriteImageEmbedding(const Checkpoint& checkpoint, const PixelInput& input,
                                const std::vector<std::string>& usual, ManifestWriter& writer) {
  writer.Output("image_embedding");
  writer.Signature(usual);
  writer.Signature({"image_embedding"});
  WriteImageModel(checkpoint, input, "image_embedding", 0, writer);
  return "no head";
}

}  // namespace kiln
