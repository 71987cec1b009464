// ModernBERT: rotary positions, gated layers, and a window in most of its attention.

#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/importer/hugging_face/text/attention_settings.h"
#include "core/importer/hugging_face/text/encoder.h"
#include "core/importer/hugging_face/transformers.h"

namespace kiln {
namespace {

absl::Status ReadModernBertPositions(const Config& config, LayerStack& layers) {
  const Config scaling = config.At("rope_scaling");
  // transformers 4 honours this older name, and 5 does not.
  if (scaling.Has("type") && !scaling.Has("rope_type"))
    return scaling.Refuse("a rope_scaling with a type but no rope_type");
  const Config rope = config.At("rope_parameters");
  ABSL_ASSIGN_OR_RETURN(const std::string global,
                        RotaryAttribute(rope.At("full_attention").OverriddenBy(scaling),
                                        config.Number("global_rope_theta", 160000)));
  ABSL_ASSIGN_OR_RETURN(const std::string local,
                        RotaryAttribute(rope.At("sliding_attention").OverriddenBy(scaling),
                                        config.Number("local_rope_theta", 10000)));
  const int64_t window = config.Count("sliding_window", config.Count("local_attention", 128) / 2);
  const int64_t period = config.Count("global_attn_every_n_layers", 3);
  if (period == 0) return config.Refuse("a global_attn_every_n_layers of 0");
  ABSL_ASSIGN_OR_RETURN(
      const SlidingLayers slides,
      ReadSlidingLayers(config, layers.count, [=](int64_t i) { return i % period > 0; }));
  layers.attention.attributes_of = [=](int64_t index) {
    return slides(index) ? std::vector{local, absl::StrCat("window: ", window)}
                         : std::vector{global};
  };
  return rope.RefuseUnknown();
}

absl::StatusOr<Encoder> DescribeModernBert(const Checkpoint& checkpoint) {
  const Config& config = checkpoint.config;
  // Sizes, settings of training and of speed, and keys that transformers does not read.
  config.Ignore({"attention_dropout", "classifier_dropout", "deterministic_flash_attn",
                 "embedding_dropout", "hidden_size", "initializer_cutoff_factor",
                 "intermediate_size", "layer_norm_eps", "mlp_dropout", "position_embedding_type",
                 "reference_compile", "repad_logits_with_grad", "sparse_pred_ignore_index",
                 "sparse_prediction", "vocab_size"});
  ABSL_RETURN_IF_ERROR(config.RefuseAny({"causal_mask", "is_causal", "is_decoder"}));
  ABSL_RETURN_IF_ERROR(config.RefuseUnless("classifier_pooling", {"cls", "mean"}));
  ABSL_ASSIGN_OR_RETURN(const OpChain activation,
                        ActivationOps(config, "hidden_activation", "gelu"));
  TextHead head = {"head.dense", {}, "head.norm", "classifier", config.Flag("classifier_bias")};
  ABSL_ASSIGN_OR_RETURN(head.activation, ActivationOps(config, "classifier_activation", "gelu"));
  const std::string prefix = checkpoint.Prefix("model");
  Encoder encoder = {.embeddings = {.words = JoinPath(prefix, "embeddings.tok_embeddings"),
                                    .norm = JoinPath(prefix, "embeddings.norm"),
                                    .usual_length = config.Count("max_position_embeddings", 8192)},
                     .layers = {.path = JoinPath(prefix, "layers"),
                                .count = config.Count("num_hidden_layers", 22),
                                .norm_op = NormOp("layer_norm", config.Number("norm_eps", 1e-5),
                                                  config.Flag("norm_bias")),
                                .norm_first = true,
                                .starts_normalized = true,
                                .attention = {.query = "attn.Wqkv",
                                              .output = "attn.Wo",
                                              .norm = "attn_norm",
                                              .heads = config.Count("num_attention_heads", 12),
                                              .bias = config.Flag("attention_bias")},
                                .feed_forward = {.inner = "mlp.Wi",
                                                 .outer = "mlp.Wo",
                                                 .norm = "mlp_norm",
                                                 .activation = activation,
                                                 .halves = true,
                                                 .bias = config.Flag("mlp_bias")},
                                .final_norm = JoinPath(prefix, "final_norm")},
                     .heads = {.sequence = head, .tokens = head, .answers = head, .words = head}};
  encoder.heads.words->output = "decoder";
  encoder.heads.words->output_bias = config.Flag("decoder_bias", true);
  if (config.Text("classifier_pooling") == "mean")
    encoder.heads.summary = TextHeads::Summary::kMean;
  ABSL_RETURN_IF_ERROR(ReadModernBertPositions(config, encoder.layers));
  return encoder;
}

const Registration kModernBert(EncoderArchitecture<DescribeModernBert>("modernbert"));

}  // namespace
}  // namespace kiln
