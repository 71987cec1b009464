#include "core/tasks/image/image_run.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "core/ops/parallel.h"
#include "core/ops/team.h"
#include "core/tasks/image/image_batch.h"
#include "core/tasks/image/image_task.h"

namespace kiln {
namespace {

// A core does about this many multiply-adds in a nanosecond.
constexpr double kWorkPerNanosecond = 10;

ImageTask& ImageTaskOf(const Job& job) { return static_cast<ImageTask&>(*job.task); }

struct JobImage {
  Job* job;
  int index;
  ImageRow row;
  absl::Status status;
};

// Each job's images for the round with this number: as many as it has reserved memory for.
std::vector<JobImage> ImagesOfRound(std::span<Job* const> jobs, int round) {
  std::vector<JobImage> images;
  for (Job* job : jobs) {
    job->response.status.Update(CheckWanted(*job));
    if (!job->response.status.ok()) continue;
    const ImageTask& task = ImageTaskOf(*job);
    const int64_t end = std::min<int64_t>((round + 1) * task.images_at_once(), task.count());
    for (int index = round * task.images_at_once(); index < end; ++index) {
      images.push_back({job, index, {task.info(index).result}});
    }
  }
  return images;
}

absl::Status DecodeImage(JobImage& image, const Context& context) {
  const ImageTask& task = ImageTaskOf(*image.job);
  image.row.values.resize(task.info(image.index).floats);
  return task.preprocessor().Run(task.images()[image.index], image.row.values,
                                 [&]() -> absl::Status {
                                   ABSL_RETURN_IF_ERROR(CheckWanted(*image.job));
                                   return context.proceed();
                                 });
}

absl::Status DecodeImages(std::span<JobImage> images, Context& context) {
  double work = 0;
  size_t scratch = 0;
  for (const JobImage& image : images) {
    const ImageInfo& info = ImageTaskOf(*image.job).info(image.index);
    work += kWorkPerNanosecond * info.work;
    scratch = std::max(scratch, info.scratch_bytes);
  }
  const Reinforcement reinforcement(context, scratch);
  // A request reserves memory for one thread's decoding, whatever its fixed number of threads.
  const bool shared = Team::Current() != nullptr;
  ABSL_RETURN_IF_ERROR(
      SharePieces(std::ssize(images), shared ? work : 0, context, [&](PieceQueue& queue) {
        while (const std::optional<int64_t> i = queue.Next()) {
          images[*i].status = DecodeImage(images[*i], context);
        }
      }));
  return context.proceed();
}

// Gives each job the error of its first image that has one.
void FailJobs(std::span<const JobImage> images) {
  for (const JobImage& image : images) {
    Job& job = *image.job;
    job.response.status.Update(CheckWanted(job));
    job.response.status.Update(ImageTaskOf(job).AboutItem(image.index, image.status));
  }
}

}  // namespace

absl::Status RunImages(std::span<Job* const> jobs, const Limits& limits, Context& context) {
  const ImageTask& first = ImageTaskOf(*jobs.front());
  const ImageBatcher batcher(*jobs.front()->graph, first.image_model(), first.preprocessor(),
                             limits);
  size_t reserved = 0;
  for (const Job* job : jobs) reserved += ImageTaskOf(*job).batch_bytes();

  for (int round = 0;; ++round) {
    std::vector<JobImage> images = ImagesOfRound(jobs, round);
    if (images.empty()) break;
    ABSL_RETURN_IF_ERROR(DecodeImages(images, context));
    FailJobs(images);
    std::vector<ImageBatcher::Entry> entries;
    for (JobImage& image : images) {
      Response& response = image.job->response;
      if (response.status.ok()) entries.push_back({&image.row, &image.status, &response.warnings});
    }
    ABSL_RETURN_IF_ERROR(batcher.Run(std::move(entries), reserved, context));
    FailJobs(images);
    for (const JobImage& image : images) {
      if (image.job->response.status.ok()) ImageTaskOf(*image.job).Take(image.row.outputs[0]);
    }
  }
  for (Job* job : jobs) {
    if (!job->response.status.ok()) continue;
    job->response.counts.images = ImageTaskOf(*job).count();
    ImageTaskOf(*job).End({}, job->response);
  }
  return absl::OkStatus();
}

}  // namespace kiln
