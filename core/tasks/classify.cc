// Classify: the score of each label, for each text or pair.

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "core/tasks/message_task.h"
#include "core/tasks/scores.h"

namespace kiln {
namespace {

const Task::Kind kClassifyKind = {v1::TextModel::CLASSIFY, {"logits"}};

class ClassifyTask final : public MessageTask<v1::ClassifyRequest, v1::ClassifyResponse> {
 public:
  using MessageTask::MessageTask;

  const Kind& kind() const override { return kClassifyKind; }

  absl::Status Take(int /*index*/, std::span<const TextRow> rows) override {
    const std::vector<float>& logits = rows[0].outputs[0];
    const std::vector<float> scores = ToScores(logits, function_);
    v1::ClassifyResponse::Result& result = *response_.add_results();
    for (const int id : BestOf(logits, count_)) {
      v1::ClassifyResponse::Label& label = *result.add_labels();
      label.set_label(LabelOf(reader().text_model(), id));
      label.set_score(scores[id]);
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<ReplySize> Check(int64_t width) override {
    ABSL_RETURN_IF_ERROR(CheckTopK());
    ABSL_RETURN_IF_ERROR(CheckPairs());
    const v1::TextModel& model = reader().text_model();
    ABSL_ASSIGN_OR_RETURN(function_,
                          ChooseScores(request_.scores(), model.classify_activation(), width));
    count_ = request_.has_top_k() ? std::min<int64_t>(request_.top_k(), width) : width;
    size_t longest = 0;
    for (const std::string& label : model.labels()) longest = std::max(longest, label.size());
    return ReplySize{.per_text = count_ * (128 + 2 * longest)};
  }

  Input InputAt(int index) const override { return PairAt(index); }

  ScoreFunction function_ = {};
  size_t count_ = 0;
};

}  // namespace

std::unique_ptr<Task> MakeTask(v1::ClassifyRequest request,
                               Encoding<v1::ClassifyRequest, v1::ClassifyResponse> encode) {
  return std::make_unique<ClassifyTask>(std::move(request), std::move(encode));
}

}  // namespace kiln
