// Runs decoded images through a signature, as batches.

#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "core/image/preprocessor.h"
#include "core/model/compiled_graph.h"
#include "core/resources/limits.h"
#include "core/tasks/batcher.h"

namespace kiln {

struct ImageRow {
  ImageSize size;
  // The model's input.
  std::vector<float> values;
  std::vector<std::vector<float>> outputs;
};

// Not thread-safe. It borrows its arguments. The images of a batch have one size.
class ImageBatcher final : public Batcher<ImageRow> {
 public:
  ImageBatcher(const CompiledGraph& graph, const v1::ImageModel& model,
               const ImagePreprocessor& preprocessor, const Limits& limits)
      : graph_(graph), model_(model), preprocessor_(preprocessor), limits_(limits) {}

  // What an input of this size counts as against --max-batch-tokens: its patches of 16 by 16.
  static int64_t TokensOf(ImageSize size) { return (size.pixels() + 255) / 256; }

  // The most images of this size in one batch.
  int64_t MostRows(ImageSize size) const;
  // The memory that a batch takes.
  absl::StatusOr<Plan::Footprint> Measure(int64_t rows, ImageSize size, int threads) const;

 private:
  TensorSpec SpecOf(int64_t rows, ImageSize size) const;
  absl::StatusOr<Plan> MakePlan(int64_t rows, ImageSize size) const;

  bool RunsBefore(const ImageRow& a, const ImageRow& b) const override;
  size_t CountBatch(Batch entries) const override;
  absl::StatusOr<Plan> PlanBatch(Batch batch) const override;
  std::vector<Tensor> MakeInputs(Batch batch, BufferPool& buffers) const override;

  const CompiledGraph& graph_;
  const v1::ImageModel& model_;
  const ImagePreprocessor& preprocessor_;
  const Limits& limits_;
};

}  // namespace kiln
