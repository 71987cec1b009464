#include "server/call/open_calls.h"

#include <utility>

#include "absl/time/clock.h"

namespace kiln {

OpenCalls::Entry::Entry(OpenCalls& calls, std::function<void()> cancel,
                        std::function<void()> wind_down)
    : calls_(calls), cancel_(std::move(cancel)), wind_down_(std::move(wind_down)) {
  absl::MutexLock lock(calls_.mutex_);
  place_ = calls_.calls_.insert(calls_.calls_.end(), this);
}

OpenCalls::Entry::~Entry() {
  absl::MutexLock lock(calls_.mutex_);
  calls_.calls_.erase(place_);
}

void OpenCalls::Entry::StartWaiting(absl::Duration limit) {
  cancel_at_ = Time::clock::now() + absl::ToChronoNanoseconds(limit);
}

void OpenCalls::CancelStalled() {
  const Entry::Time now = Entry::Time::clock::now();
  absl::MutexLock lock(mutex_);
  for (Entry* call : calls_) {
    if (now < call->cancel_at_.load()) continue;
    call->StopWaiting();
    call->cancel_();
  }
}

bool OpenCalls::Drain(absl::Duration timeout) {
  const absl::Time deadline = absl::Now() + timeout;
  while (true) {
    // Sleep first, since a call that was just admitted may not have registered yet.
    absl::SleepFor(absl::Milliseconds(20));
    absl::MutexLock lock(mutex_);
    if (calls_.empty() || absl::Now() > deadline) return calls_.empty();
    for (const Entry* call : calls_) {
      if (call->wind_down_) call->wind_down_();
    }
  }
}

}  // namespace kiln
