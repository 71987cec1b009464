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

  // Times one run, on one thread. It costs a reading of the clock a step, and a lock at the end.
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
    // Only in runs 0, 1, 2, 4, 8 and so on.
    std::unique_ptr<ImplementationLog> trace_;
    std::vector<std::string> implementations_;
  };

  explicit Profile(size_t steps) : steps_(steps) {}

  // The runs so far no longer count, and their times stand only until the next.
  void Restart() { runs_ = 0; }

  Totals totals() const;

 private:
  mutable absl::Mutex mutex_;
  std::vector<Step> steps_ ABSL_GUARDED_BY(mutex_);
  std::atomic<uint64_t> runs_ = 0;
};

}  // namespace kiln
