// Embed: a vector for each text.

#include <memory>
#include <utility>

#include "absl/status/status_macros.h"
#include "core/tasks/text/text_message_task.h"
#include "core/tasks/vectors.h"

namespace kiln {
namespace {

const TextTask::Kind kEmbedKind = {v1::TextModel::EMBED, {"sentence_embedding"}};

class EmbedTask final : public TextMessageTask<v1::EmbedRequest, v1::EmbedResponse> {
 public:
  using TextMessageTask::TextMessageTask;

  const Kind& kind() const override { return kEmbedKind; }

  absl::Status Take(int /*index*/, std::span<const TextRow> rows) override {
    maker_.Add(rows[0].outputs[0], response_);
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<ReplySize> Check(int64_t width) override {
    ABSL_ASSIGN_OR_RETURN(maker_, VectorMaker::Create(request_, width));
    return ReplySize{.per_text = maker_.reply_bytes()};
  }

  VectorMaker maker_;
};

}  // namespace

std::unique_ptr<ListTask> MakeTask(v1::EmbedRequest request,
                                   Encoding<v1::EmbedRequest, v1::EmbedResponse> encode) {
  return std::make_unique<EmbedTask>(std::move(request), std::move(encode));
}

}  // namespace kiln
