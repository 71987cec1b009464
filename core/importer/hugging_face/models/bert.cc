#include "core/importer/hugging_face/models/bert.h"

#include <string>

#include "absl/status/status_macros.h"
#include "core/importer/hugging_face/transformers.h"

namespace kiln {
namespace {

absl::StatusOr<bool> IsCausal(const Config& config) {
  const bool decoder = config.Flag("is_decoder");
  const bool causal = config.Flag("is_causal", decoder);
  // transformers then hides later tokens only in a batch that has no padding.
  if (causal && !decoder) return config.Refuse("is_causal without is_decoder");
  return causal;
}

absl::StatusOr<Encoder> DescribeBert(const Checkpoint& checkpoint) {
  return DescribeLikeBert(checkpoint, "bert");
}

const Registration kBert(EncoderArchitecture<DescribeBert>("bert"));

}  // namespace

absl::StatusOr<Encoder> DescribeLikeBert(const Checkpoint& checkpoint, std::string_view base,
                                         const BertDefaults& defaults) {
  const Config& config = checkpoint.config;
  // Sizes, which the weights show, and settings of training.
  config.Ignore({"attention_probs_dropout_prob", "classifier_dropout", "embedding_size",
                 "hidden_dropout_prob", "hidden_size", "intermediate_size",
                 "max_position_embeddings", "type_vocab_size", "vocab_size"});
  // Google's first checkpoints have these, which transformers does not read.
  config.Ignore({"directionality", "pooler_fc_size", "pooler_num_attention_heads",
                 "pooler_num_fc_layers", "pooler_size_per_head", "pooler_type"});
  ABSL_RETURN_IF_ERROR(config.RefuseUnless("position_embedding_type", {"absolute"}));
  ABSL_ASSIGN_OR_RETURN(const bool causal, IsCausal(config));
  ABSL_ASSIGN_OR_RETURN(const OpChain activation, ActivationOps(config, "hidden_act", "gelu"));
  const std::string prefix = checkpoint.Prefix(base);
  const std::string pooler = JoinPath(prefix, "pooler.dense");
  return Encoder{
      .embeddings = {.words = JoinPath(prefix, "embeddings.word_embeddings"),
                     .positions = JoinPath(prefix, "embeddings.position_embeddings"),
                     .types = JoinPath(prefix, "embeddings.token_type_embeddings"),
                     .norm = JoinPath(prefix, "embeddings.LayerNorm")},
      .layers = {.path = JoinPath(prefix, "encoder.layer"),
                 .count = config.Count("num_hidden_layers", defaults.layers),
                 .norm_op =
                     NormOp("layer_norm", config.Number("layer_norm_eps", defaults.norm_epsilon)),
                 .attention = {.query = "attention.self.query",
                               .key = "attention.self.key",
                               .value = "attention.self.value",
                               .output = "attention.output.dense",
                               .norm = "attention.output.LayerNorm",
                               .heads = config.Count("num_attention_heads", defaults.heads),
                               .causal = causal},
                 .feed_forward = {"intermediate.dense", "output.dense", "output.LayerNorm",
                                  activation}},
      .heads = {.pooler = TextHead{pooler, {"tanh {}"}},
                .sequence = {pooler, {"tanh {}"}, "", "classifier"},
                .words = TextHead{"cls.predictions.transform.dense", activation,
                                  "cls.predictions.transform.LayerNorm", "cls.predictions.decoder"},
                .word_bias = "cls.predictions.bias"},
  };
}

}  // namespace kiln
