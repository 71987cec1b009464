// EmbedTokens: a vector for each token of each text.

#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "core/tasks/text/text_message_task.h"
#include "core/tasks/vectors.h"

namespace kiln {
namespace {

const TextTask::Kind kEmbedTokensKind = {
    .task = v1::TextModel::EMBED_TOKENS, .outputs = {"last_hidden_state"}, .per_token = true};

class EmbedTokensTask final
    : public TextMessageTask<v1::EmbedTokensRequest, v1::EmbedTokensResponse> {
 public:
  using TextMessageTask::TextMessageTask;

  const Kind& kind() const override { return kEmbedTokensKind; }

  absl::Status Take(int /*index*/, std::span<const TextRow> rows) override {
    const std::vector<float>& values = rows[0].outputs[0];
    ABSL_RETURN_IF_ERROR(Charge(values.size() * kReplyBytesPerFloat));
    v1::EmbedTokensResponse::Embedding& embedding = *response_.add_embeddings();
    embedding.mutable_values()->Assign(values.begin(), values.end());
    embedding.set_width(values.size() / rows[0].tokens.size());
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<ReplySize> Check(int64_t width) override {
    return ReplySize{.per_text = 128, .per_token = width * kReplyBytesPerFloat};
  }
};

}  // namespace

std::unique_ptr<ListTask> MakeTask(
    v1::EmbedTokensRequest request,
    Encoding<v1::EmbedTokensRequest, v1::EmbedTokensResponse> encode) {
  return std::make_unique<EmbedTokensTask>(std::move(request), std::move(encode));
}

}  // namespace kiln
