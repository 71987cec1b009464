// EmbedSparse: the values of each text's vector that are not 0.

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "core/tasks/text/text_message_task.h"
#include "core/tasks/vectors.h"

namespace kiln {
namespace {

const TextTask::Kind kEmbedSparseKind = {v1::TextModel::EMBED_SPARSE, {"sparse_embedding"}};

class EmbedSparseTask final
    : public TextMessageTask<v1::EmbedSparseRequest, v1::EmbedSparseResponse> {
 public:
  using TextMessageTask::TextMessageTask;

  const Kind& kind() const override { return kEmbedSparseKind; }

  absl::Status Take(int /*index*/, std::span<const TextRow> rows) override {
    const std::vector<float>& dense = rows[0].outputs[0];
    const int size = dense.size() - std::ranges::count(dense, 0.0F);
    ABSL_RETURN_IF_ERROR(Charge(size * kValueBytes));
    v1::EmbedSparseResponse::Embedding& embedding = *response_.add_embeddings();
    embedding.mutable_indices()->Reserve(size);
    embedding.mutable_values()->Reserve(size);
    for (int id = 0; id < std::ssize(dense); ++id) {
      if (dense[id] == 0) continue;
      embedding.add_indices(id);
      embedding.add_values(dense[id]);
    }
    return absl::OkStatus();
  }

 private:
  // With its index, and the names of both in JSON.
  static constexpr size_t kValueBytes = kReplyBytesPerFloat + 30;

  absl::StatusOr<ReplySize> Check(int64_t width) override {
    return ReplySize{.per_text = 128, .more_per_text = width * kValueBytes};
  }
};

}  // namespace

std::unique_ptr<ListTask> MakeTask(
    v1::EmbedSparseRequest request,
    Encoding<v1::EmbedSparseRequest, v1::EmbedSparseResponse> encode) {
  return std::make_unique<EmbedSparseTask>(std::move(request), std::move(encode));
}

}  // namespace kiln
