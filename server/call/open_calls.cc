#include "server/call/open_calls.h"

#include <utility>

#include "absl/time/clock.h"

namespace kiln {

OpenCalls::Call::Call(OpenCalls& calls, grpc::ServerContextBase& context,
                      std::function<void()> wind_down)
    : calls_(calls), context_(context), wind_down_(std::move(wind_down)) {
  absl::MutexLock lock(calls_.mutex_);
  place_ = calls_.calls_.insert(calls_.calls_.end(), this);
}

OpenCalls::Call::~Call() {
  absl::MutexLock lock(calls_.mutex_);
  calls_.calls_.erase(place_);
}

void OpenCalls::Call::StartWaiting(absl::Duration limit) {
  cancel_at_ = Time::clock::now() + absl::ToChronoNanoseconds(limit);
}

void OpenCalls::CancelStalled() {
  const Call::Time now = Call::Time::clock::now();
  absl::MutexLock lock(mutex_);
  for (Call* call : calls_) {
    if (now < call->cancel_at_.load()) continue;
    call->StopWaiting();
    call->context_.TryCancel();
  }
}

bool OpenCalls::Drain(absl::Duration timeout) {
  const absl::Time deadline = absl::Now() + timeout;
  while (true) {
    // First, since a call that has just been let in may not be here yet.
    absl::SleepFor(absl::Milliseconds(20));
    absl::MutexLock lock(mutex_);
    if (calls_.empty() || absl::Now() > deadline) return calls_.empty();
    for (const Call* call : calls_) {
      if (call->wind_down_) call->wind_down_();
    }
  }
}

}  // namespace kiln
