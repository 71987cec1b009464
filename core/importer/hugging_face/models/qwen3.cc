// Qwen3, which embeds and classifies here, and generates nothing.

#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/importer/hugging_face/text/attention_settings.h"
#include "core/importer/hugging_face/text/encoder.h"
#include "core/importer/hugging_face/transformers.h"

namespace kiln {
namespace {

absl::Status ReadQwen3Attention(const Config& config, double epsilon, LayerStack& layers) {
  LayerStack::Attention& attention = layers.attention;
  config.Ignore({"rope_parameters", "sliding_window"});
  const Config rope = config.At(config.IsSet("rope_scaling") ? "rope_scaling" : "rope_parameters");
  ABSL_ASSIGN_OR_RETURN(const std::string rotary,
                        RotaryAttribute(rope, config.Number("rope_theta", 10000)));
  const int64_t shared = config.Json("num_key_value_heads") == "null"
                             ? attention.heads
                             : config.Count("num_key_value_heads", 32);
  attention.attributes = {absl::StrCat("n_kv_heads: ", shared), rotary,
                          "norm_epsilon: " + NumberText(epsilon)};

  const bool windowed =
      config.Flag("use_sliding_window") && config.Json("sliding_window") != "null";
  const int64_t first = config.Has("max_window_layers") ? config.Count("max_window_layers") : 28;
  ABSL_ASSIGN_OR_RETURN(
      const SlidingLayers slides,
      ReadSlidingLayers(config, layers.count, [=](int64_t i) { return i >= first; }));
  if (!windowed) {
    if (!absl::StrContains(config.Json("layer_types"), "sliding")) return absl::OkStatus();
    return config.Refuse("sliding layer_types without use_sliding_window and a sliding_window");
  }
  // A causal window counts the query's own position.
  const int64_t window = config.Count("sliding_window", 4096) - (attention.causal ? 1 : 0);
  attention.attributes_of = [=](int64_t index) {
    return std::vector{slides(index) ? absl::StrCat("window: ", window) : ""};
  };
  return absl::OkStatus();
}

absl::StatusOr<Encoder> DescribeQwen3(const Checkpoint& checkpoint) {
  const Config& config = checkpoint.config;
  // Sizes, which the weights show, and settings of training.
  config.Ignore({"attention_dropout", "classifier_dropout", "head_dim", "hidden_dropout",
                 "hidden_size", "intermediate_size", "is_decoder", "vocab_size"});
  ABSL_ASSIGN_OR_RETURN(const OpChain activation, ActivationOps(config, "hidden_act", "silu"));
  const double epsilon = config.Number("rms_norm_eps", 1e-6);
  const std::string prefix = checkpoint.Prefix(checkpoint.Holds("model") ? "model" : "transformer");
  Encoder encoder = {
      .embeddings = {.words = JoinPath(prefix, "embed_tokens"),
                     .usual_length = config.Count("max_position_embeddings", 32768)},
      .layers = {.path = JoinPath(prefix, "layers"),
                 .count = config.Count("num_hidden_layers", 32),
                 .norm_op = NormOp("rms_norm", epsilon),
                 .norm_first = true,
                 .attention = {.query = "self_attn.q_proj",
                               .key = "self_attn.k_proj",
                               .value = "self_attn.v_proj",
                               .output = "self_attn.o_proj",
                               .norm = "input_layernorm",
                               .query_norm = "self_attn.q_norm",
                               .key_norm = "self_attn.k_norm",
                               .heads = config.Count("num_attention_heads", 32),
                               .causal = config.Flag("is_causal", true),
                               .bias = config.Flag("attention_bias")},
                 .feed_forward = {.inner = "mlp.gate_proj",
                                  .outer = "mlp.down_proj",
                                  .norm = "post_attention_layernorm",
                                  .activation = activation,
                                  .up = "mlp.up_proj",
                                  .bias = false},
                 .final_norm = JoinPath(prefix, "norm")},
      .heads = {.sequence = {.output = "score", .output_bias = false},
                .tokens = {.output = "score",
                           .output_bias = config.Flag("token_classification_bias", true)},
                .summary = TextHeads::Summary::kLast,
                .pretraining = "ForCausalLM"}};
  if (config.Has("pad_token_id")) encoder.heads.pad_token = config.Count("pad_token_id");
  ABSL_RETURN_IF_ERROR(ReadQwen3Attention(config, epsilon, encoder.layers));
  return encoder;
}

const Registration kQwen3(EncoderArchitecture<DescribeQwen3>("qwen3"));

}  // namespace
}  // namespace kiln
