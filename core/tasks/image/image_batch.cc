#include "core/tasks/image/image_batch.h"

#include <algorithm>
#include <tuple>

#include "absl/status/status_macros.h"

namespace kiln {

int64_t ImageBatcher::MostRows(ImageSize size) const {
  if (!graph_.batching()) return 1;
  return std::clamp<int64_t>(limits_.batch_tokens / TokensOf(size), 1, limits_.batch_size);
}

absl::StatusOr<Plan::Footprint> ImageBatcher::Measure(int64_t rows, ImageSize size,
                                                      int threads) const {
  ABSL_ASSIGN_OR_RETURN(const Plan plan, MakePlan(rows, size));
  return plan.Measure(threads);
}

TensorSpec ImageBatcher::SpecOf(int64_t rows, ImageSize size) const {
  const int64_t channels = preprocessor_.channels();
  if (graph_.inputs().at(model_.input()).rank() == 3) {
    return {DType::kFp32, {rows, size.height, size.width}};
  }
  if (preprocessor_.channels_last())
    return {DType::kFp32, {rows, size.height, size.width, channels}};
  return {DType::kFp32, {rows, channels, size.height, size.width}};
}

absl::StatusOr<Plan> ImageBatcher::MakePlan(int64_t rows, ImageSize size) const {
  NamedSpecs specs;
  specs.Add(model_.input(), SpecOf(rows, size));
  return graph_.MakePlan(specs, {&model_.output(), 1}, limits_.op);
}

bool ImageBatcher::RunsBefore(const ImageRow& a, const ImageRow& b) const {
  return std::tie(a.size.height, a.size.width) > std::tie(b.size.height, b.size.width);
}

size_t ImageBatcher::CountBatch(Batch entries) const {
  const ImageSize size = entries.front().row->size;
  return std::ranges::count(entries.first(std::min<size_t>(MostRows(size), entries.size())), size,
                            [](const Entry& entry) { return entry.row->size; });
}

absl::StatusOr<Plan> ImageBatcher::PlanBatch(Batch batch) const {
  return MakePlan(batch.size(), batch.front().row->size);
}

std::vector<Tensor> ImageBatcher::MakeInputs(Batch batch, BufferPool& buffers) const {
  std::vector<Tensor> inputs;
  Tensor& input =
      inputs.emplace_back(buffers.Allocate(SpecOf(batch.size(), batch.front().row->size)));
  float* next = input.mutable_values<float>().data();
  for (const Entry& entry : batch) next = std::ranges::copy(entry.row->values, next).out;
  return inputs;
}

}  // namespace kiln
