// Which of the waiting jobs run together.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/time/time.h"
#include "core/engine/job.h"
#include "core/resources/limits.h"

namespace kiln {

// What decides which jobs `job` can be batched with, or nothing if it must run alone. The job has
// its plan, and `footprint` is the memory that the plan needs. Above `most_bytes`, it runs alone.
std::optional<Job::Fit> FitOf(const Job& job, const Plan::Footprint& footprint, size_t most_bytes,
                              const Limits& limits);

// A batch as it grows. Any subset of its jobs is a valid batch too. Not thread-safe.
class BatchBuilder {
 public:
  // `first.fit` must be set.
  BatchBuilder(const Job& first, const Limits& limits);

  // Adds `job` and returns true, if it is compatible with the jobs so far and the larger batch is
  // expected to meet every job's deadline.
  bool Add(const Job& job);

 private:
  const Job& first_;
  const Limits& limits_;
  const absl::Time now_;
  const double seconds_per_element_;
  // Of the jobs together: their longest length, and the sum of their rows.
  Job::Fit fit_;
  // The sum of each job's rows times its unpadded length.
  int64_t tokens_;
  int64_t elements_;
  absl::Time deadline_;
};

}  // namespace kiln
