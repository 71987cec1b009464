#include "core/tasks/labels.h"

#include <vector>

#include "absl/strings/str_cat.h"

namespace kiln {

size_t LabelMaker::reply_bytes() const {
  size_t longest = 0;
  for (const std::string& name : *head_.names) longest = std::max(longest, name.size());
  return count_ * (128 + 2 * longest);
}

void LabelMaker::Add(std::span<const float> logits, v1::ClassifyResponse& response) const {
  const std::vector<float> scores = ToScores(logits, function_);
  v1::ClassifyResponse::Result& result = *response.add_results();
  for (const int id : BestOf(logits, count_)) {
    v1::ClassifyResponse::Label& label = *result.add_labels();
    label.set_label(id < head_.names->size() ? head_.names->Get(id)
                                             : absl::StrCat(head_.unnamed, id));
    label.set_score(scores[id]);
  }
}

}  // namespace kiln
