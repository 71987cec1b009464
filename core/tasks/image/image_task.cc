#include "core/tasks/image/image_task.h"

#include <algorithm>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/invalid.h"
#include "core/errors/refusal.h"
#include "core/tasks/data_url.h"
#include "core/tasks/image/image_batch.h"
#include "core/tasks/image/image_run.h"

namespace kiln {
namespace {

// A token takes a model of the usual size about this long, in nanoseconds.
constexpr int64_t kDecodingPerToken = 1'000'000;
// Headers are read on the transport's thread, where no deadline stops the work. So a request's
// metadata may inflate to only this much more than its files, which is room for any one file's.
constexpr size_t kSpareMetadataBytes = 4 << 20;

absl::Status CheckIsFile(std::string_view file) {
  if (!IsImageUrl(file) && !IsBareImage(file) && !IsLink(file)) return absl::OkStatus();
  return Invalid("it is ", IsBareImage(file) ? "base64" : "a URL",
                 ", but must be the bytes of a JPEG or PNG file. The server never fetches a URL");
}

}  // namespace

absl::Status ImageTask::CheckItems(const Model& model, const Limits& limits) {
  image_model_ = &*model.image;
  graph_ = model.signatures.With({&image_model_->output(), 1});
  ABSL_ASSIGN_OR_RETURN(preprocessor_, ImagePreprocessor::Create(*image_model_));
  ABSL_ASSIGN_OR_RETURN(const size_t reply_bytes,
                        Check(graph_->outputs().at(image_model_->output()).shape.back()));
  ABSL_RETURN_IF_ERROR(Charge(reply_bytes * count()));
  size_t most_inflated = kSpareMetadataBytes;
  for (const std::string& file : images()) most_inflated += file.size();
  size_t inflated = 0;
  for (int index = 0; index < count(); ++index) {
    const std::string& file = images()[index];
    ABSL_RETURN_IF_ERROR(AboutItem(index, CheckIsFile(file)));
    const absl::StatusOr<ImageInfo> info = preprocessor_->Inspect(file, limits.image_pixels);
    ABSL_RETURN_IF_ERROR(AboutItem(index, info.status()));
    infos_.push_back(*info);
    inflated += info->inflated_bytes;
    if (inflated > most_inflated) {
      return Refusal("request_bytes", absl::ResourceExhaustedError(absl::StrCat(
                                          "the images' EXIF and XMP data inflates to more than ",
                                          most_inflated, " bytes; send fewer images at a time")));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Engine::TaskWork> ImageTask::PlanWork(const Engine& engine, Job& job) {
  job.task = this;
  // No task for text has a negative kind.
  Engine::TaskWork work{
      .run = RunImages, .kind = -kind(), .held_bytes = reply_bytes(), .graph = graph_};
  if (infos_.empty()) return work;

  size_t decoding_bytes = 0;
  for (const ImageInfo& info : infos_) {
    decoding_bytes = std::max(decoding_bytes, info.scratch_bytes);
    work.tokens += ImageBatcher::TokensOf(info.result) + info.work / kDecodingPerToken;
  }
  const auto largest = std::ranges::max_element(infos_, {}, &ImageInfo::floats);
  const ImageBatcher batcher(*graph_, *image_model_, *preprocessor_, engine.limits());
  const absl::StatusOr<BatchBudget> batch =
      FitBatch(std::min<int64_t>(count(), batcher.MostRows(largest->result)), engine.request_room(),
               [&](int64_t rows) {
                 return batcher.Measure(rows, largest->result, engine.threads_per_request());
               });
  ABSL_RETURN_IF_ERROR(AboutItem(largest - infos_.begin(), batch.status()));
  images_at_once_ = batch->rows;
  // Nothing is decoded while a batch runs, but the decoded images stay, and so do their outputs.
  batch_bytes_ = std::max(batch->footprint.peak, decoding_bytes);
  work.scratch_bytes =
      batch_bytes_ + batch->rows * largest->floats * sizeof(float) + batch->footprint.outputs;
  return work;
}

}  // namespace kiln
