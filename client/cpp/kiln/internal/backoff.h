// Whether and when to repeat an inference that was refused for overload. Internal to the client.
//
// gRPC's own retries cannot do this. They add no jitter to a server's delay, have no time limit but
// the deadline, and also repeat a RESOURCE_EXHAUSTED that has no delay and so can never succeed.

#pragma once

#include <cstdint>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace kiln::client_internal {

// `status` with the delay that RetryDelay() reads, unless it is not a refusal for overload.
absl::Status WithRetryDelay(absl::Status status, int64_t milliseconds);
std::optional<absl::Duration> RetryDelayOf(const absl::Status& status);

// The retries that a client's calls share. Once they are spent, a refusal is final, so retries that
// do not help cannot multiply an overload. Thread-safe.
class RetryBudget {
 public:
  // False if no retry is left.
  bool Take();

  // A call that succeeds returns the retries that it took, and earns a tenth of another.
  void Refund(int retries);

 private:
  static constexpr int kMaxTenths = 1000;

  absl::Mutex mutex_;
  int tenths_ ABSL_GUARDED_BY(mutex_) = kMaxTenths;
};

// The retries of one call. Not thread-safe.
class Backoff {
 public:
  // Without a budget it never retries. The budget must outlive it.
  Backoff(RetryBudget* budget, absl::Time deadline) : budget_(budget), deadline_(deadline) {}

  // How long to pause after an attempt that has ended with `status`, or nothing if the call is
  // over.
  std::optional<absl::Duration> PauseAfter(const absl::Status& status, absl::Time now);

  // The status of the call, once it is over.
  const absl::Status& outcome() const { return outcome_; }

 private:
  RetryBudget* const budget_;
  const absl::Time deadline_;
  // No retry starts after this. The first refusal sets it.
  absl::Time limit_;
  int retries_ = 0;
  absl::Status outcome_;
};

}  // namespace kiln::client_internal
