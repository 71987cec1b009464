#include "core/graph/spare_weights.h"

#include <algorithm>

#include "absl/strings/strip.h"

namespace kiln {

SpareWeights::SpareWeights(const Record& record, bool needs_pooler) : needs_pooler_(needs_pooler) {
  for (const RecordTensor& tensor : record.tensors()) {
    for (const std::string_view words :
         {"embeddings.word_embeddings.weight", "embeddings.tok_embeddings.weight",
          "embed_tokens.weight"}) {
      if (std::string_view path = tensor.path; absl::ConsumeSuffix(&path, words)) prefix_ = path;
    }
  }
  predicts_words_ =
      record.Find("decoder.bias") != nullptr && record.Find("head.norm.weight") != nullptr;
}

bool SpareWeights::Contains(std::string_view path) const {
  constexpr std::string_view kPretrainingHeads[] = {
      "cls.predictions.",   "cls.seq_relationship.",  "discriminator_predictions.",
      "generator_lm_head.", "generator_predictions.", "lm_head.",
      "lm_predictions.",    "mask_predictions.",      "vocab_layer_norm.",
      "vocab_projector.",   "vocab_transform."};
  // What hides a patch in pretraining, and CLIP's temperature, which no feature depends on.
  if (path.ends_with("embeddings.mask_token") || path == "logit_scale") return true;
  if (!prefix_) return false;
  if (predicts_words_ && (path.starts_with("head.") || path.starts_with("decoder."))) return true;
  if (std::ranges::any_of(kPretrainingHeads, [&](auto head) { return path.starts_with(head); })) {
    return true;
  }
  return absl::ConsumePrefix(&path, *prefix_) &&
         (path == "embeddings.position_ids" ||
          (!needs_pooler_ && path.starts_with("pooler.dense.")));
}

}  // namespace kiln
