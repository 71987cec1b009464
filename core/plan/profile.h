// Where a graph's time goes.

#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/inlined_vector.h"
#include "absl/synchronization/mutex.h"
#include "core/ops/dnnl/implementations.h"

namespace kiln {

// Thread-safe.
class Profile {
 public:
  using Clock = std::chrono::steady_clock;

  struct Step {
    Clock::duration time{};
    std::string implementation;
  };

  struct Totals {
    std::vector<Step> steps;
    uint64_t runs = 0;
  };

  // Times one run, on one thread. Costs one clock read per step, and one lock at the end.
  class Run {
   public:
    // Does nothing if `profile` is null.
    explicit Run(Profile* profile);

    void EndStep();
    // After the last step.
    void Succeed();

   private:
    Profile* profile_;
    Clock::time_point latest_;
    absl::InlinedVector<Clock::duration, 16> times_;
    // Implementations are recorded only in runs 0, 1, 2, 4, 8 and so on.
    std::unique_ptr<ImplementationLog> trace_;
    std::vector<std::string> implementations_;
  };

  explicit Profile(size_t steps) : steps_(steps) {}

  // Resets the count of runs. The old times are reported until the next run replaces them.
  void Restart() { runs_ = 0; }

  Totals totals() const;

 private:
  mutable absl::Mutex mutex_;
  std::vector<Step> steps_ ABSL_GUARDED_BY(mutex_);
  std::atomic<uint64_t> runs_ = 0;
};

}  // namespace kiln
