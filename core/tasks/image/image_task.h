// What one request's images are turned into on their way to a model, and back.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/image/preprocessor.h"
#include "core/tasks/list_task.h"
#include "core/tasks/message_task.h"

namespace kiln {

// Begin() reads each file's header, and decodes nothing. Not thread-safe, except for its const
// methods.
class ImageTask : public ListTask {
 public:
  // The bytes of each file.
  virtual const Texts& images() const = 0;
  int count() const final { return images().size(); }

  absl::StatusOr<Engine::TaskWork> PlanWork(const Engine& engine, Job& job) final;

  // The rest are for after PlanWork().
  const v1::ImageModel& image_model() const { return *image_model_; }
  const ImagePreprocessor& preprocessor() const { return *preprocessor_; }
  const ImageInfo& info(int index) const { return infos_[index]; }
  // How many of its images may be held at one time, once they are decoded.
  int64_t images_at_once() const { return images_at_once_; }
  // The part of the job's scratch memory that a batch may take.
  size_t batch_bytes() const { return batch_bytes_; }

  // Takes the model's output for the next image.
  virtual void Take(std::span<const float> output) = 0;

 protected:
  Ability ability() const { return {.image = kind()}; }

  virtual v1::ImageModel::Task kind() const = 0;
  // Checks the task's own fields, and returns what each image takes of the reply. The model's
  // output has `width` values.
  virtual absl::StatusOr<size_t> Check(int64_t width) = 0;

 private:
  std::string_view noun() const final { return "images"; }
  absl::Status CheckItems(const Model& model, const Limits& limits) final;

  const v1::ImageModel* image_model_ = nullptr;
  const CompiledGraph* graph_ = nullptr;
  std::optional<ImagePreprocessor> preprocessor_;
  std::vector<ImageInfo> infos_;
  int64_t images_at_once_ = 1;
  size_t batch_bytes_ = 0;
};

// For a request of kiln.v1.Image.
template <typename Question, typename Reply>
class ImageMessageTask : public MessageTask<ImageTask, Question, Reply> {
 public:
  using MessageTask<ImageTask, Question, Reply>::MessageTask;

  const Task::Texts& images() const final { return this->request_.images(); }
};

}  // namespace kiln
