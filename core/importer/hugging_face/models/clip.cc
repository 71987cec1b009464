#include "core/importer/hugging_face/models/clip.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/importer/hugging_face/image/heads.h"
#include "core/importer/hugging_face/image/patches.h"
#include "core/importer/hugging_face/transformers.h"

namespace kiln {
namespace {

// Early configs also have KEY_dict, which then gives every setting, even those that it lacks.
absl::StatusOr<Config> ClipTowerConfig(const Config& config, const std::string& key) {
  for (const Config& tower : {config.At(key), config.At(key + "_dict")}) {
    ABSL_RETURN_IF_ERROR(CheckClipTowerKeys(tower));
    ABSL_RETURN_IF_ERROR(tower.RefuseUnknown());
  }
  return config.At(config.Has(key + "_dict") ? key + "_dict" : key);
}

absl::StatusOr<std::string> WriteClip(const Checkpoint& checkpoint, ManifestWriter& writer) {
  const Config& config = checkpoint.config;
  ABSL_ASSIGN_OR_RETURN(const bool classifies,
                        ClassifiesImages(checkpoint, "CLIP", /*reads_modules=*/true));
  config.Ignore({"initializer_factor", "logit_scale_init_value", "projection_dim"});
  ABSL_ASSIGN_OR_RETURN(const Config text, ClipTowerConfig(config, "text_config"));
  ABSL_ASSIGN_OR_RETURN(const Config vision, ClipTowerConfig(config, "vision_config"));
  if (!classifies) {
    ABSL_ASSIGN_OR_RETURN(const SentenceModel sentence, ReadSentenceTowers(checkpoint));
    ABSL_RETURN_IF_ERROR(
        WriteClipText(checkpoint, text, /*projects=*/true, "text_features", sentence, writer));
  }
  ABSL_ASSIGN_OR_RETURN(const PixelInput input, WriteClipVision(checkpoint, vision, writer));
  if (classifies) {
    WriteMeanOfPatches(writer.Latest("tokens"), writer);
    return "clip's tower of images and " +
           WriteImageClassifier(checkpoint, input, "classifier", writer);
  }
  WriteClipVisionPooler(checkpoint, vision, /*projects=*/true, writer);
  writer.Output("image_features");
  WriteImageModel(checkpoint, input, "image_features", 0, writer);
  for (const char* output :
       {"text_features", "image_features", "sentence_embedding", "last_hidden_state"}) {
    writer.Signature({output});
  }
  return "clip with both its towers";
}

const Registration kClip({.name = "clip", .write = WriteClip});

}  // namespace

absl::Status CheckClipTowerKeys(const Config& tower) {
  // Sizes, which the weights show, and settings of training.
  tower.Ignore({"attention_dropout", "dropout", "hidden_size", "initializer_factor",
                "intermediate_size", "is_decoder", "max_position_embeddings", "projection_dim",
                "vocab_size"});
  // These are read, but only from the config that counts.
  tower.Ignore({"hidden_act", "image_size", "layer_norm_eps", "num_attention_heads", "num_channels",
                "num_hidden_layers", "patch_size"});
  return CheckTransformersKeys(tower);
}

absl::StatusOr<bool> IsProjectedClipTower(const Checkpoint& checkpoint, std::string_view bare) {
  const Config& config = checkpoint.config;
  ABSL_RETURN_IF_ERROR(CheckClipTowerKeys(config));
  ABSL_RETURN_IF_ERROR(config.RefuseUnless("attn_implementation", {"eager", "sdpa"}));
  ABSL_RETURN_IF_ERROR(RefuseModules(checkpoint));
  const std::string name = ClassName(config);
  if (name.empty() || name == bare) return false;
  if (name == absl::StrCat(bare, "WithProjection")) return true;
  return config.Refuse("the head of " + Quoted(name));
}

absl::StatusOr<LayerStack> DescribeClipLayers(const Config& tower, std::string_view prefix,
                                              int64_t heads) {
  ABSL_ASSIGN_OR_RETURN(const OpChain activation, ActivationOps(tower, "hidden_act", "quick_gelu"));
  return LayerStack{.path = JoinPath(prefix, "encoder.layers"),
                    .count = tower.Count("num_hidden_layers", 12),
                    .norm_op = NormOp("layer_norm", tower.Number("layer_norm_eps", 1e-5)),
                    .norm_first = true,
                    .attention = {.query = "self_attn.q_proj",
                                  .key = "self_attn.k_proj",
                                  .value = "self_attn.v_proj",
                                  .output = "self_attn.out_proj",
                                  .norm = "layer_norm1",
                                  .heads = tower.Count("num_attention_heads", heads)},
                    .feed_forward = {"mlp.fc1", "mlp.fc2", "layer_norm2", activation}};
}

}  // namespace kiln
