// Embed: a vector for each text.

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "core/tasks/message_task.h"

namespace kiln {
namespace {

// As PyTorch's normalize() does.
void ScaleToUnitLength(std::span<float> values) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  const double length = std::max(std::sqrt(squares), 1e-12);
  for (float& value : values) value /= length;
}

const Task::Kind kEmbedKind = {v1::TextModel::EMBED, {"sentence_embedding"}};

class EmbedTask final : public MessageTask<v1::EmbedRequest, v1::EmbedResponse> {
 public:
  using MessageTask::MessageTask;

  const Kind& kind() const override { return kEmbedKind; }

  absl::Status Take(int /*index*/, std::span<const TextRow> rows) override {
    const std::vector<float>& whole = rows[0].outputs[0];
    auto& values = *response_.add_embeddings()->mutable_values();
    values.Assign(whole.begin(), whole.begin() + dimensions_);
    if (request_.normalize()) ScaleToUnitLength({values.mutable_data(), dimensions_});
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<ReplySize> Check(int64_t width) override {
    // A float, and then the same in decimal.
    constexpr size_t kBytesPerValue = 4 + 14;
    const int64_t wanted = request_.has_dimensions() ? request_.dimensions() : width;
    if (wanted < 1 || wanted > width) {
      return Invalid("dimensions must be from 1 to ", width, ", but is ", wanted);
    }
    dimensions_ = wanted;
    return ReplySize{.per_text = 128 + dimensions_ * kBytesPerValue};
  }

  size_t dimensions_ = 0;
};

}  // namespace

std::unique_ptr<Task> MakeTask(v1::EmbedRequest request,
                               Encoding<v1::EmbedRequest, v1::EmbedResponse> encode) {
  return std::make_unique<EmbedTask>(std::move(request), std::move(encode));
}

}  // namespace kiln
