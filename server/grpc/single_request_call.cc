#include "server/grpc/single_request_call.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/time/clock.h"
#include "server/grpc/io/event_loop.h"
#include "server/grpc/wire.h"

namespace kiln {

SingleRequestCall::SingleRequestCall(ServerState& state, const Route& route,
                                     grpc::CallbackServerContext& context)
    : state_(state), context_(context), call_(route, state) {
  call_.job.deadline = DeadlineOf(context);
  call_.job.cancelled = &cancelled_;
  call_.job.before_long_run = EventLoop::HandOver;
}

SingleRequestCall* SingleRequestCall::Start(const std::shared_ptr<SingleRequestCall>& self,
                                            const Caller& caller) {
  self->self_ = self;
  Call& call = self->call_;
  ServerState& state = self->state_;
  if (!call.Open(caller)) {
    self->Finish(ToGrpc(call.status(), self->context_));
    return self.get();
  }
  self->ListIn(call.route().carries_tensors() ? state.open_calls : state.unawaited_calls);
  if (const std::optional<Admission::Need>& need = call.guess().need) {
    const auto now = std::chrono::steady_clock::now();
    const absl::Duration half = std::min((call.job.deadline - absl::Now()) / 2, absl::Hours(1));
    state.intake.held_calls.Hold(
        self, {caller.connection, need->queue, now + absl::ToChronoNanoseconds(half)}, now);
  } else {
    self->Release(/*reserved=*/false);
  }
  return self.get();
}

void SingleRequestCall::ListIn(OpenCalls& calls) {
  open_.emplace(calls, [this] { context_.TryCancel(); });
}

void SingleRequestCall::Release(bool reserved) {
  // A copy, since the call may end before Wait() returns.
  const std::shared_ptr<ReadQueue::Reader> reader = self_;
  state_.intake.QueueFor(call_.route()).Wait(reader, reserved ? 0 : call_.guess().body_bytes);
}

void SingleRequestCall::BeginRead() {
  // gRPC never runs a reaction inline from StartRead().
  absl::MutexLock lock(read_mutex_);
  if (!read_over_) StartRead(&buffer_);
}

void SingleRequestCall::Abort(const absl::Status& status) {
  {
    absl::MutexLock lock(read_mutex_);
    if (std::exchange(read_over_, true)) return;
  }
  call_.Refuse(status);
  OnAnswered();
}

void SingleRequestCall::OnReadDone(bool ok) {
  absl::ReleasableMutexLock lock(read_mutex_);
  const bool aborted = std::exchange(read_over_, true);
  lock.Release();
  if (aborted) return buffer_.Clear();
  const Route& route = call_.route();
  ReadQueue& reads = state_.intake.QueueFor(route);
  if (!route.carries_tensors() && route.role != Role::kAnyone) ListIn(state_.open_calls);
  reads.Done(*this);
  if (!ok && context_.IsCancelled()) {
    call_.Refuse(absl::CancelledError("the call ended before its request had arrived"));
  } else if (!ok && route.messages != Route::Messages::kUpload) {
    call_.Refuse(absl::InvalidArgumentError("the call has no request"));
  } else if (call_.Decode(ok ? TakeCord(buffer_) : absl::Cord())) {
    return call_.Run([this] { OnAnswered(); }, OpenStream());
  }
  OnAnswered();
}

void SingleRequestCall::OnDone() {
  open_.reset();
  self_ = nullptr;
}

}  // namespace kiln
