#include "core/graph/spare_weights.h"

#include <algorithm>

#include "absl/strings/strip.h"

namespace kiln {

SpareWeights::SpareWeights(const Record& record, bool needs_pooler) : needs_pooler_(needs_pooler) {
  for (const RecordTensor& tensor : record.tensors()) {
    std::string_view path = tensor.path;
    if (absl::ConsumeSuffix(&path, "embeddings.word_embeddings.weight")) prefix_ = path;
  }
}

bool SpareWeights::Contains(std::string_view path) const {
  constexpr std::string_view kPretrainingHeads[] = {"cls.predictions.", "cls.seq_relationship.",
                                                    "lm_head.",         "vocab_layer_norm.",
                                                    "vocab_projector.", "vocab_transform."};
  if (!prefix_) return false;
  if (std::ranges::any_of(kPretrainingHeads, [&](auto head) { return path.starts_with(head); })) {
    return true;
  }
  return absl::ConsumePrefix(&path, *prefix_) &&
         (path == "embeddings.position_ids" ||
          (!needs_pooler_ && path.starts_with("pooler.dense.")));
}

}  // namespace kiln
