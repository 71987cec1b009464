// Watches over one run on a worker: lets the scheduler pause it and lend it workers, and ends it
// if it takes too long.

#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "core/engine/borrowed_team.h"
#include "core/engine/job.h"
#include "core/engine/scheduler.h"
#include "core/errors/refusal.h"

namespace kiln {

// The run's thread makes and destroys it. Any of the run's threads may call Proceed().
class Supervisor {
 public:
  // The run starts now. `limit` is --max-run-time. Unless `team_bytes` is null, idle workers may
  // join the run, and take their scratch memory from it.
  Supervisor(Scheduler::Running& running, absl::Duration limit,
             std::atomic<size_t>* team_bytes = nullptr)
      : running_(running), limit_(limit), start_(running.time()) {
    if (team_bytes != nullptr) team_.emplace(running, *team_bytes);
  }

  // For Context::proceed.
  absl::Status Proceed() {
    team_ ? team_->Yield() : running_.Yield();
    if (!overran_ && absl::FromChrono(time()) <= limit_) return absl::OkStatus();
    overran_ = true;
    return Refusal("run_time", absl::DeadlineExceededError(absl::StrCat(
                                   "it ran for longer than --max-run-time, which is ", limit_)));
  }

  // Without the time for which it was paused.
  std::chrono::nanoseconds time() const { return running_.time() - start_; }
  // About how long the run would have taken with no idle worker, as it will under load.
  std::chrono::nanoseconds time_alone() const {
    return team_ ? time() + team_->members_time() : time();
  }
  bool overran() const { return overran_; }

 private:
  Scheduler::Running& running_;
  const absl::Duration limit_;
  const std::chrono::nanoseconds start_;
  // An op relies on a failure being repeated, and time() may step back around a pause.
  std::atomic<bool> overran_ = false;
  std::optional<BorrowedTeam> team_;
};

// For Context::proceed in a run that `jobs` share, which goes on while any of them is wanted.
inline absl::Status ProceedTogether(std::span<Job* const> jobs, Supervisor& supervisor) {
  const bool wanted = std::ranges::any_of(jobs, [](Job* job) { return CheckWanted(*job).ok(); });
  return wanted ? supervisor.Proceed() : absl::CancelledError("every caller left");
}

}  // namespace kiln
