// Which of the waiting jobs run together.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/time/time.h"
#include "core/engine/job.h"
#include "core/resources/limits.h"

namespace kiln {

// For a job that has been planned, and that needs `footprint` alone. None if it is to run alone.
std::optional<Job::Fit> FitOf(const Job& job, const Plan::Footprint& footprint,
                              const Limits& limits);

// A batch as it grows. Any part of it is a batch too. Not thread-safe.
class BatchBuilder {
 public:
  // `first` has a fit.
  BatchBuilder(const Job& first, const Limits& limits);

  // Counts `job` in, if it can join the jobs so far and is expected to cost none of them a
  // deadline.
  bool Add(const Job& job);

 private:
  const Job& first_;
  const Limits& limits_;
  const absl::Time now_;
  const double seconds_per_element_;
  // Of the jobs together: their longest length, and the sums of their rows and elements.
  Job::Fit fit_;
  // Their rows times their own lengths.
  int64_t tokens_;
  absl::Time deadline_;
};

}  // namespace kiln
