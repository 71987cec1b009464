// MPNet: RoBERTa under other names, with no token types, and a bias for the distance between
// tokens.

#include "absl/status/status_macros.h"
#include "core/importer/hugging_face/models/bert.h"
#include "core/importer/hugging_face/text/encoder.h"

namespace kiln {
namespace {

absl::StatusOr<Encoder> DescribeMpNet(const Checkpoint& checkpoint) {
  ABSL_RETURN_IF_ERROR(checkpoint.config.RefuseAny({"is_causal", "is_decoder"}));
  ABSL_ASSIGN_OR_RETURN(Encoder encoder, DescribeLikeBert(checkpoint, "mpnet"));
  encoder.eager = true;
  encoder.embeddings.types.clear();
  // transformers pads with 1 and uses 32 buckets, whatever the config says.
  checkpoint.config.Ignore({"relative_attention_num_buckets"});
  encoder.embeddings.pad_token = 1;
  encoder.layers.relative = {
      JoinPath(checkpoint.Prefix("mpnet"), "encoder.relative_attention_bias"), 32};
  encoder.layers.attention = {.query = "attention.attn.q",
                              .key = "attention.attn.k",
                              .value = "attention.attn.v",
                              .output = "attention.attn.o",
                              .norm = "attention.LayerNorm",
                              .heads = encoder.layers.attention.heads,
                              .attributes = {"relative { buckets: T5 max_distance: 128 }"}};
  encoder.heads.sequence = {"classifier.dense", {"tanh {}"}, "", "classifier.out_proj"};
  encoder.heads.words = {"lm_head.dense", {"gelu {}"}, "lm_head.layer_norm", "lm_head.decoder"};
  encoder.heads.word_bias = "lm_head.bias";
  return encoder;
}

const Registration kMpNet(EncoderArchitecture<DescribeMpNet>("mpnet"));

}  // namespace
}  // namespace kiln
