// Embed: a vector for each image.

#include <memory>
#include <utility>

#include "absl/status/status_macros.h"
#include "core/tasks/image/image_task.h"
#include "core/tasks/vectors.h"

namespace kiln {
namespace {

class EmbedImagesTask final : public ImageMessageTask<v1::EmbedImagesRequest, v1::EmbedResponse> {
 public:
  using ImageMessageTask::ImageMessageTask;

  void Take(std::span<const float> output) override { maker_.Add(output, response_); }

 private:
  v1::ImageModel::Task kind() const override { return v1::ImageModel::EMBED; }

  absl::StatusOr<size_t> Check(int64_t width) override {
    ABSL_ASSIGN_OR_RETURN(maker_, VectorMaker::Create(request_, width));
    return maker_.reply_bytes();
  }

  VectorMaker maker_;
};

}  // namespace

std::unique_ptr<ListTask> MakeTask(v1::EmbedImagesRequest request,
                                   Encoding<v1::EmbedImagesRequest, v1::EmbedResponse> encode) {
  return std::make_unique<EmbedImagesTask>(std::move(request), std::move(encode));
}

}  // namespace kiln
