// Runs rows of tokens through a model's graph, as batches.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/model/model.h"
#include "core/resources/limits.h"
#include "core/tasks/task.h"

namespace kiln {

// Not thread-safe. It borrows its arguments.
class TextBatcher {
 public:
  // A row, and where its warnings and its failure go. A row whose `status` is an error does not
  // run.
  struct Entry {
    TextRow* row;
    absl::Status* status;
    std::vector<Warning>* warnings;
  };

  TextBatcher(const Model& model, const Task::Kind& kind, const Limits& limits)
      : model_(model), kind_(kind), limits_(limits) {}

  // The memory that a batch of `rows` rows of `length` tokens takes.
  absl::StatusOr<Plan::Footprint> Measure(int64_t rows, int64_t length, int threads) const;

  // Fills in the rows' outputs. A batch of several rows takes at most `most_bytes`. Fails only if
  // `context.proceed` does. Throws std::bad_alloc.
  absl::Status Run(std::vector<Entry> entries, size_t most_bytes, Context& context) const;

 private:
  absl::StatusOr<Plan> MakePlan(int64_t rows, int64_t length) const;
  // How many of the first entries make the next batch. They are sorted from the longest down.
  size_t CountBatch(std::span<const Entry> entries) const;
  absl::Status RunBatch(std::span<const Entry> batch, size_t most_bytes, Context& context) const;
  std::vector<Tensor> MakeInputs(std::span<const Entry> batch, BufferPool& buffers) const;
  void HandOut(const NamedTensors& outputs, std::span<const Entry> batch) const;

  const Model& model_;
  const Task::Kind& kind_;
  const Limits& limits_;
};

}  // namespace kiln
