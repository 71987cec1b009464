// ELECTRA: BERT with other heads, whose embeddings may be narrower than its layers.

#include "absl/status/status_macros.h"
#include "core/importer/hugging_face/models/bert.h"
#include "core/importer/hugging_face/text/encoder.h"

namespace kiln {
namespace {

absl::StatusOr<Encoder> DescribeElectra(const Checkpoint& checkpoint) {
  const Config& config = checkpoint.config;
  ABSL_ASSIGN_OR_RETURN(Encoder encoder, DescribeLikeBert(checkpoint, "electra", {.heads = 4}));
  if (config.Count("embedding_size", 128) != config.Count("hidden_size", 256)) {
    encoder.embeddings.late_projection =
        JoinPath(checkpoint.Prefix("electra"), "embeddings_project");
  }
  encoder.heads = {.sequence = {"classifier.dense", {"gelu {}"}, "", "classifier.out_proj"},
                   .words = TextHead{"generator_predictions.dense",
                                     {"gelu {}"},
                                     "generator_predictions.LayerNorm",
                                     "generator_lm_head"}};
  return encoder;
}

const Registration kElectra(EncoderArchitecture<DescribeElectra>("electra"));

}  // namespace
}  // namespace kiln
