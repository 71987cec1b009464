// Watches over one run on a worker: lets the scheduler pause it, and ends it if it takes too long.

#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <span>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "core/engine/job.h"
#include "core/engine/scheduler.h"
#include "core/errors/refusal.h"

namespace kiln {

// Thread-safe.
class Supervisor {
 public:
  // The run starts now. `limit` is --max-run-time.
  Supervisor(Scheduler::Running& running, absl::Duration limit)
      : running_(running), limit_(limit), start_(running.time()) {}

  // For Context::proceed.
  absl::Status Proceed() {
    running_.Yield();
    if (!overran_ && absl::FromChrono(time()) <= limit_) return absl::OkStatus();
    overran_ = true;
    return Refusal("run_time", absl::DeadlineExceededError(absl::StrCat(
                                   "it ran for longer than --max-run-time, which is ", limit_)));
  }

  // Without the time for which it was paused.
  std::chrono::nanoseconds time() const { return running_.time() - start_; }
  bool overran() const { return overran_; }

 private:
  Scheduler::Running& running_;
  const absl::Duration limit_;
  const std::chrono::nanoseconds start_;
  // An op relies on a failure being repeated, and time() may step back around a pause.
  std::atomic<bool> overran_ = false;
};

// For Context::proceed in a run that `jobs` share, which goes on while any of them is wanted.
inline absl::Status ProceedTogether(std::span<Job* const> jobs, Supervisor& supervisor) {
  const bool wanted = std::ranges::any_of(jobs, [](Job* job) { return CheckWanted(*job).ok(); });
  return wanted ? supervisor.Proceed() : absl::CancelledError("every caller left");
}

}  // namespace kiln
