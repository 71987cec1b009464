#include "core/tasks/batcher.h"

namespace kiln {

absl::StatusOr<BatchBudget> FitBatch(
    int64_t rows, size_t room,
    absl::FunctionRef<absl::StatusOr<Plan::Footprint>(int64_t rows)> measure) {
  for (;; rows /= 2) {
    ABSL_ASSIGN_OR_RETURN(const Plan::Footprint footprint, measure(rows));
    if (rows == 1 || footprint.peak <= room / 4) return BatchBudget{rows, footprint};
  }
}

}  // namespace kiln
