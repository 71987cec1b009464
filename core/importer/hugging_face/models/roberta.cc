// RoBERTa and its copies: BERT, with other positions and another classifier.

#include "absl/status/status_macros.h"
#include "core/importer/hugging_face/models/bert.h"
#include "core/importer/hugging_face/text/encoder.h"

namespace kiln {
namespace {

absl::StatusOr<Encoder> DescribeRoberta(const Checkpoint& checkpoint) {
  ABSL_ASSIGN_OR_RETURN(Encoder encoder, DescribeLikeBert(checkpoint, "roberta"));
  encoder.embeddings.pad_token = checkpoint.config.Count("pad_token_id", 1);
  encoder.embeddings.one_type = checkpoint.Rows(encoder.embeddings.types) == 1;
  encoder.heads.sequence = {"classifier.dense", {"tanh {}"}, "", "classifier.out_proj"};
  encoder.heads.words = {"lm_head.dense", {"gelu {}"}, "lm_head.layer_norm", "lm_head.decoder"};
  encoder.heads.word_bias = "lm_head.bias";
  return encoder;
}

const Registration kRoberta(EncoderArchitecture<DescribeRoberta>("roberta"));
const Registration kXlmRoberta(EncoderArchitecture<DescribeRoberta>("xlm-roberta"));
const Registration kCamembert(EncoderArchitecture<DescribeRoberta>("camembert"));

}  // namespace
}  // namespace kiln
