// Classify: the score of each label, for each image.

#include <memory>
#include <utility>

#include "absl/status/status_macros.h"
#include "core/tasks/image/image_task.h"
#include "core/tasks/labels.h"

namespace kiln {
namespace {

class ClassifyImagesTask final
    : public ImageMessageTask<v1::ClassifyImagesRequest, v1::ClassifyResponse> {
 public:
  using ImageMessageTask::ImageMessageTask;

  void Take(std::span<const float> output) override { maker_.Add(output, response_); }

 private:
  v1::ImageModel::Task kind() const override { return v1::ImageModel::CLASSIFY; }

  absl::StatusOr<size_t> Check(int64_t width) override {
    const v1::ImageModel& model = image_model();
    ABSL_ASSIGN_OR_RETURN(
        maker_, LabelMaker::Create(request_, {width, model.activation(), &model.labels()}));
    return maker_.reply_bytes();
  }

  LabelMaker maker_;
};

}  // namespace

std::unique_ptr<ListTask> MakeTask(
    v1::ClassifyImagesRequest request,
    Encoding<v1::ClassifyImagesRequest, v1::ClassifyResponse> encode) {
  return std::make_unique<ClassifyImagesTask>(std::move(request), std::move(encode));
}

}  // namespace kiln
