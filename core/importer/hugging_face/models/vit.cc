#include "core/importer/hugging_face/models/vit.h"

#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/importer/hugging_face/image/heads.h"
#include "core/importer/hugging_face/image/patches.h"
#include "core/importer/hugging_face/transformers.h"

namespace kiln {
namespace {

absl::StatusOr<std::string> WriteVit(const Checkpoint& checkpoint, ManifestWriter& writer) {
  const Config& config = checkpoint.config;
  ABSL_ASSIGN_OR_RETURN(const bool classifies, ClassifiesImages(checkpoint, "ViT"));
  config.Ignore({"encoder_stride", "pooler_act", "pooler_output_size"});
  const auto at = [&](std::string_view path) { return JoinPath(checkpoint.Prefix("vit"), path); };
  const bool published = !checkpoint.Holds(at("layers"));
  LayerStack layers = {.path = at(published ? "encoder.layer" : "layers"),
                       .count = config.Count("num_hidden_layers", 12),
                       .norm_op = NormOp("layer_norm", config.Number("layer_norm_eps", 1e-12)),
                       .norm_first = true,
                       .attention = DescribeVitAttention(config, published),
                       .feed_forward = {.inner = published ? "intermediate.dense" : "mlp.fc1",
                                        .outer = published ? "output.dense" : "mlp.fc2",
                                        .norm = "layernorm_after"},
                       .final_norm = at("layernorm")};
  layers.attention.norm = "layernorm_before";
  ABSL_ASSIGN_OR_RETURN(layers.feed_forward.activation,
                        ActivationOps(config, "hidden_act", "gelu"));
  const Patches patches = {at("embeddings.patch_embeddings.projection"), at("embeddings.cls_token"),
                           at("embeddings.position_embeddings")};

  ABSL_ASSIGN_OR_RETURN(const PixelInput input, WritePatches(patches, config, writer));
  WriteLayers(layers, checkpoint, writer);
  if (!classifies) writer.Output("last_hidden_state");
  WriteClassToken(writer.Latest("tokens"), writer);
  const std::string summary = absl::StrCat("vit with ", layers.count, " layers and ");
  if (classifies) return summary + WriteImageClassifier(checkpoint, input, "classifier", writer);
  std::vector<std::string> outputs = {"last_hidden_state"};
  if (checkpoint.Holds(at("pooler.dense"))) {
    ABSL_ASSIGN_OR_RETURN(const OpChain activation, ActivationOps(config, "pooler_act", "tanh"));
    writer.Add({"", at("pooler.dense"), "linear {}"});
    writer.Chain(activation);
    writer.Output(outputs.emplace_back("pooler_output"));
  }
  return summary + WriteImageEmbedding(checkpoint, input, outputs, writer);
}

const Registration kVit({.name = "vit", .write = WriteVit});

}  // namespace

LayerStack::Attention DescribeVitAttention(const Config& config, bool published) {
  config.Ignore({"attention_probs_dropout_prob", "head_dim", "hidden_dropout_prob", "hidden_size",
                 "intermediate_size"});
  return {.query = published ? "attention.attention.query" : "attention.q_proj",
          .key = published ? "attention.attention.key" : "attention.k_proj",
          .value = published ? "attention.attention.value" : "attention.v_proj",
          .output = published ? "attention.output.dense" : "attention.o_proj",
          .heads = config.Count("num_attention_heads", 12),
          .qkv_bias = config.Flag("qkv_bias", true)};
}

}  // namespace kiln
