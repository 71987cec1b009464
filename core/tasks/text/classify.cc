// Classify: the score of each label, for each text or pair.

#include <memory>
#include <utility>

#include "absl/status/status_macros.h"
#include "core/tasks/labels.h"
#include "core/tasks/text/text_message_task.h"

namespace kiln {
namespace {

const TextTask::Kind kClassifyKind = {v1::TextModel::CLASSIFY, {"logits"}};

class ClassifyTask final : public TextMessageTask<v1::ClassifyRequest, v1::ClassifyResponse> {
 public:
  using TextMessageTask::TextMessageTask;

  const Kind& kind() const override { return kClassifyKind; }

  absl::Status Take(int /*index*/, std::span<const TextRow> rows) override {
    maker_.Add(rows[0].outputs[0], response_);
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<ReplySize> Check(int64_t width) override {
    ABSL_RETURN_IF_ERROR(CheckPairs());
    const v1::TextModel& model = reader().text_model();
    ABSL_ASSIGN_OR_RETURN(maker_, LabelMaker::Create(request_, {width, model.classify_activation(),
                                                                &model.labels(), kUnnamedLabel}));
    return ReplySize{.per_text = maker_.reply_bytes()};
  }

  Input InputAt(int index) const override { return PairAt(index); }

  LabelMaker maker_;
};

}  // namespace

std::unique_ptr<ListTask> MakeTask(v1::ClassifyRequest request,
                                   Encoding<v1::ClassifyRequest, v1::ClassifyResponse> encode) {
  return std::make_unique<ClassifyTask>(std::move(request), std::move(encode));
}

}  // namespace kiln
