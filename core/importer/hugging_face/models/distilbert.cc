// DistilBERT: BERT's layers under other names, with no token types and no pooler.

#include <string>

#include "absl/status/status_macros.h"
#include "core/importer/hugging_face/text/encoder.h"
#include "core/importer/hugging_face/transformers.h"

namespace kiln {
namespace {

absl::StatusOr<Encoder> DescribeDistilBert(const Checkpoint& checkpoint) {
  const Config& config = checkpoint.config;
  // Sizes, which the weights show, and settings of training. Sinusoidal positions are saved too.
  config.Ignore({"attention_dropout", "dim", "dropout", "hidden_dim", "hidden_size",
                 "max_position_embeddings", "qa_dropout", "seq_classif_dropout",
                 "sinusoidal_pos_embds", "tie_weights_", "vocab_size"});
  // BERT's keys, which published folders have and transformers does not read for DistilBERT.
  config.Ignore({"attention_probs_dropout_prob", "hidden_act", "hidden_dropout_prob",
                 "intermediate_size", "layer_norm_eps", "type_vocab_size"});
  ABSL_RETURN_IF_ERROR(config.RefuseAny({"is_causal", "is_decoder"}));
  ABSL_ASSIGN_OR_RETURN(const OpChain activation, ActivationOps(config, "activation", "gelu"));
  const std::string prefix = checkpoint.Prefix("distilbert");
  // transformers takes BERT's names for the counts too, and prefers them.
  return Encoder{
      .embeddings = {.words = JoinPath(prefix, "embeddings.word_embeddings"),
                     .positions = JoinPath(prefix, "embeddings.position_embeddings"),
                     .norm = JoinPath(prefix, "embeddings.LayerNorm")},
      .layers = {.path = JoinPath(prefix, "transformer.layer"),
                 .count = config.Count(config.Either("num_hidden_layers", "n_layers"), 6),
                 .norm_op = NormOp("layer_norm", 1e-12),
                 .attention = {.query = "attention.q_lin",
                               .key = "attention.k_lin",
                               .value = "attention.v_lin",
                               .output = "attention.out_lin",
                               .norm = "sa_layer_norm",
                               .heads = config.Count(
                                   config.Either("num_attention_heads", "n_heads"), 12)},
                 .feed_forward = {"ffn.lin1", "ffn.lin2", "output_layer_norm", activation}},
      .heads = {.sequence = {"pre_classifier", {"relu {}"}, "", "classifier"},
                .words =
                    TextHead{"vocab_transform", activation, "vocab_layer_norm", "vocab_projector"}},
  };
}

const Registration kDistilBert(EncoderArchitecture<DescribeDistilBert>("distilbert"));

}  // namespace
}  // namespace kiln
