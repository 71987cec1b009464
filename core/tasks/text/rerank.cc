// Rerank: each text's score as the second of a pair that begins with the query.

#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "core/tasks/scores.h"
#include "core/tasks/text/text_message_task.h"

namespace kiln {
namespace {

const TextTask::Kind kRerankKind = {v1::TextModel::RERANK, {"logits"}};

class RerankTask final : public TextMessageTask<v1::RerankRequest, v1::RerankResponse> {
 public:
  using TextMessageTask::TextMessageTask;

  const Kind& kind() const override { return kRerankKind; }

  absl::Status Take(int /*index*/, std::span<const TextRow> rows) override {
    logits_.push_back(rows[0].outputs[0][0]);
    return absl::OkStatus();
  }

 private:
  absl::Cord Encode(v1::TextReport report) override {
    // By their logits, since a sigmoid rounds the best texts to the same score.
    for (const int index : BestOf(logits_, request_.has_top_k() ? request_.top_k() : SIZE_MAX)) {
      v1::RerankResponse::Result& result = *response_.add_results();
      result.set_index(index);
      result.set_score(ToScores({&logits_[index], 1}, function_)[0]);
    }
    return TextMessageTask::Encode(std::move(report));
  }

  absl::StatusOr<ReplySize> Check(int64_t /*width*/) override {
    ABSL_RETURN_IF_ERROR(CheckTopK(request_));
    ABSL_ASSIGN_OR_RETURN(
        function_, ChooseScores(request_.scores(), reader().text_model().rerank_activation(), 1));
    return ReplySize{.per_text = 128};
  }

  Input InputAt(int index) const override { return {request_.query(), texts()[index]}; }

  ScoreFunction function_ = {};
  std::vector<float> logits_;
};

}  // namespace

std::unique_ptr<ListTask> MakeTask(v1::RerankRequest request,
                                   Encoding<v1::RerankRequest, v1::RerankResponse> encode) {
  return std::make_unique<RerankTask>(std::move(request), std::move(encode));
}

}  // namespace kiln
