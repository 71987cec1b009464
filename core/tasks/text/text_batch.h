// Runs rows of tokens through a signature, as batches.

#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "core/model/compiled_graph.h"
#include "core/resources/limits.h"
#include "core/tasks/batcher.h"
#include "core/tasks/text/text_task.h"

namespace kiln {

// Not thread-safe. It borrows its arguments.
class TextBatcher final : public Batcher<TextRow> {
 public:
  TextBatcher(const CompiledGraph& graph, const Tokenizer& tokenizer, const TextTask::Kind& kind,
              const Limits& limits)
      : graph_(graph), tokenizer_(tokenizer), kind_(kind), limits_(limits) {}

  // The memory that a batch of `rows` rows of `length` tokens takes.
  absl::StatusOr<Plan::Footprint> Measure(int64_t rows, int64_t length, int threads) const;

 private:
  absl::StatusOr<Plan> MakePlan(int64_t rows, int64_t length) const;

  bool RunsBefore(const TextRow& a, const TextRow& b) const override;
  size_t CountBatch(Batch entries) const override;
  absl::StatusOr<Plan> PlanBatch(Batch batch) const override;
  std::vector<Tensor> MakeInputs(Batch batch, BufferPool& buffers) const override;
  bool IsPadded(Batch batch) const override;
  size_t CountOwn(Batch batch, size_t row, size_t stride) const override;

  const CompiledGraph& graph_;
  const Tokenizer& tokenizer_;
  const TextTask::Kind& kind_;
  const Limits& limits_;
};

}  // namespace kiln
