#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/importer/hugging_face/image/heads.h"
#include "core/importer/hugging_face/image/patches.h"
#include "core/importer/hugging_face/models/vit.h"
#include "core/importer/hugging_face/transformers.h"

namespace kiln {
namespace {

absl::StatusOr<LayerStack::FeedForward> DescribeDinov2Mlp(const Config& config, bool published) {
  LayerStack::FeedForward mlp = {.norm = "norm2", .scale = "layer_scale2.lambda1"};
  if (config.Flag("use_swiglu_ffn")) {
    mlp.inner = published ? "mlp.weights_in" : "mlp.gate_proj";
    mlp.up = published ? "" : "mlp.up_proj";
    mlp.halves = published;
    mlp.outer = published ? "mlp.weights_out" : "mlp.down_proj";
    mlp.activation = {"silu {}"};
    config.Ignore({"hidden_act"});
    return mlp;
  }
  mlp.inner = "mlp.fc1";
  mlp.outer = "mlp.fc2";
  ABSL_ASSIGN_OR_RETURN(mlp.activation, ActivationOps(config, "hidden_act", "gelu"));
  return mlp;
}

absl::StatusOr<std::string> WriteDinov2(const Checkpoint& checkpoint, ManifestWriter& writer) {
  const Config& config = checkpoint.config;
  ABSL_ASSIGN_OR_RETURN(const bool classifies, ClassifiesImages(checkpoint, "Dinov2"));
  // What the weights show, settings of training, and two that only a backbone reads.
  config.Ignore({"layerscale_value", "mlp_ratio", "drop_path_rate", "use_mask_token",
                 "apply_layernorm", "reshape_hidden_states"});
  const std::string prefix = checkpoint.Prefix("dinov2");
  const auto at = [&](std::string_view path) { return JoinPath(prefix, path); };
  const bool published = !checkpoint.Holds(at("encoder.layer.0.attention.q_proj"));
  LayerStack layers = {.path = at("encoder.layer"),
                       .count = config.Count("num_hidden_layers", 12),
                       .norm_op = NormOp("layer_norm", config.Number("layer_norm_eps", 1e-6)),
                       .norm_first = true,
                       .attention = DescribeVitAttention(config, published),
                       .final_norm = at("layernorm")};
  layers.attention.norm = "norm1";
  layers.attention.scale = "layer_scale1.lambda1";
  ABSL_ASSIGN_OR_RETURN(layers.feed_forward, DescribeDinov2Mlp(config, published));
  const Patches patches = {.projection = at("embeddings.patch_embeddings.projection"),
                           .class_token = at("embeddings.cls_token"),
                           .positions = at("embeddings.position_embeddings"),
                           .default_size = 14,
                           .any_size = true};

  ABSL_ASSIGN_OR_RETURN(const PixelInput input, WritePatches(patches, config, writer));
  WriteLayers(layers, checkpoint, writer);
  if (!classifies) writer.Output("last_hidden_state");
  const std::string tokens = writer.Latest("tokens");
  WriteClassToken(tokens, writer);
  const std::string summary = absl::StrCat("dinov2 with ", layers.count, " layers and ");
  if (!classifies) {
    writer.Output("pooler_output");
    return summary +
           WriteImageEmbedding(checkpoint, input, {"last_hidden_state", "pooler_output"}, writer);
  }
  const std::string first = writer.Latest("class");
  WriteMeanOfPatches(tokens, writer);
  writer.Add({"", "", "cat { dim: 1 }", {{"x", first}, {"x1", writer.Latest("mean")}}});
  return summary + WriteImageClassifier(checkpoint, input, "classifier", writer);
}

const Registration kDinov2({.name = "dinov2", .write = WriteDinov2});

}  // namespace
}  // namespace kiln
