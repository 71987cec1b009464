// A streaming call, whose requests run concurrently and are answered in order.

#include <algorithm>
#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "server/grpc/router.h"
#include "server/grpc/wire.h"

namespace kiln {
namespace {

// A stream stops reading while this many of its requests, or of their bytes, are unanswered.
constexpr size_t kWindowRequests = 32;
constexpr size_t kWindowBytes = 16 << 20;

// Reads and writes start only under the lock and before Finish(), after which gRPC may end the call
// at any moment. Holding the lock is safe because gRPC never runs a reaction inline from
// StartRead() or StartWrite().
class StreamCall final : public grpc::ServerGenericBidiReactor,
                         public ReadSlots::Reader,
                         public std::enable_shared_from_this<StreamCall> {
 public:
  StreamCall(Router& router, const Route& route)
      : router_(router), state_(router.state), whole_(route, router.state) {}

  void Start(grpc::CallbackServerContext& context, const Caller& caller) {
    self_ = shared_from_this();
    if (!whole_.Open(caller)) {
      // OnCancel() may still come, and must not finish the call again.
      absl::MutexLock lock(mutex_);
      finished_ = true;
      return Finish(ToGrpc(whole_.status()));
    }
    deadline_ = DeadlineOf(context);
    const auto cancel = [&context] { context.TryCancel(); };
    open_.emplace(state_.open_calls, cancel, [this] {
      mutex_.lock();
      winding_down_ = true;
      AdvanceAndUnlock();
    });
    mutex_.lock();
    AdvanceAndUnlock();
  }

 private:
  struct Pending {
    Call call;
    size_t bytes;
    grpc::ByteBuffer reply;
    bool answered = false;
  };

  void OnSlot() override {
    absl::ReleasableMutexLock lock(mutex_);
    if (!finished_) return StartRead(&body_);
    lock.Release();
    router_.stream_slots.Done(*this);
  }

  // A stream may stay idle for as long as it likes.
  void OnTimeout() override {}
  bool MayBeIdle() const override { return !has_read_; }
  // Reserves enough of a slot for twice the last request's size. A whole slot each would let a few
  // idle streams of mid-sized requests block the rest.
  double Share() const override {
    return has_read_ ? std::min(1.0, 2.0 * latest_bytes_ / state_.settings.limits.request_bytes)
                     : 1;
  }

  void OnReadDone(bool ok) override {
    has_read_ = true;
    latest_bytes_ = body_.Length();
    router_.stream_slots.Done(*this);
    if (Pending* pending = ok ? AddPending() : nullptr) Submit(*pending);
    mutex_.lock();
    reading_ = false;
    read_all_ |= !ok;
    AdvanceAndUnlock();
  }

  // Adds the request in `body_` to the window. Null if the stream has already finished.
  Pending* AddPending() {
    absl::MutexLock lock(mutex_);
    if (finished_) return nullptr;
    const size_t bytes = body_.Length();
    window_bytes_ += bytes;
    expect_large_ = bytes > state_.settings.limits.look_ahead_bytes;
    return window_.emplace_back(new Pending{Call(whole_.route(), state_), bytes}).get();
  }

  void Submit(Pending& pending) {
    Call& call = pending.call;
    call.job.deadline = deadline_;
    call.job.cancelled = &cancelled_;
    auto answered = [self = shared_from_this(), &pending] {
      pending.reply = TakeByteBuffer(pending.call.reply);
      self->mutex_.lock();
      pending.answered = true;
      self->AdvanceAndUnlock();
    };
    if (!call.Decode(TakeCord(body_))) return answered();
    call.Run(std::move(answered));
  }

  void OnWriteDone(bool ok) override {
    if (!ok) cancelled_ = true;
    mutex_.lock();
    open_->StopWaiting();
    writing_ = false;
    Retire();
    AdvanceAndUnlock();
  }

  void OnCancel() override {
    cancelled_ = true;
    mutex_.lock();
    AdvanceAndUnlock();
  }

  void OnDone() override {
    open_.reset();
    self_ = nullptr;
  }

  void Retire() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    window_bytes_ -= window_.front()->bytes;
    window_.pop_front();
  }

  // Starts the next write, the next read or Finish(), as the state allows.
  void AdvanceAndUnlock() ABSL_UNLOCK_FUNCTION(mutex_) {
    const bool cancelled = cancelled_;
    while (!writing_ && !window_.empty() && window_.front()->answered) {
      if (cancelled) {
        Retire();
        continue;
      }
      writing_ = true;
      open_->StartWaiting(state_.settings.write_timeout);
      StartWrite(&window_.front()->reply);
    }
    const bool ending = read_all_ || cancelled || winding_down_;
    if (ending && window_.empty() && !std::exchange(finished_, true)) {
      Finish(cancelled   ? grpc::Status::CANCELLED
             : read_all_ ? grpc::Status::OK
                         : grpc::Status(grpc::UNAVAILABLE,
                                        "the server is stopping; what is unanswered did not run"));
    }
    const bool read =
        !ending && !reading_ && window_.size() < kWindowRequests && window_bytes_ < kWindowBytes;
    reading_ |= read;
    std::shared_ptr<StreamCall> waiter = read && expect_large_ ? shared_from_this() : nullptr;
    if (read && waiter == nullptr) StartRead(&body_);
    mutex_.unlock();
    if (waiter != nullptr) router_.stream_slots.Wait(waiter);
  }

  Router& router_;
  ServerState& state_;
  // Holds the admission ticket of the stream itself.
  Call whole_;
  absl::Time deadline_;
  std::shared_ptr<StreamCall> self_;
  std::optional<OpenCalls::Entry> open_;
  std::atomic<bool> cancelled_ = false;
  std::atomic<bool> has_read_ = false;
  std::atomic<size_t> latest_bytes_ = 0;
  grpc::ByteBuffer body_;

  absl::Mutex mutex_;
  std::deque<std::unique_ptr<Pending>> window_ ABSL_GUARDED_BY(mutex_);
  size_t window_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  // A stream of small requests reads without a slot, so that it holds none while idle.
  bool expect_large_ ABSL_GUARDED_BY(mutex_) = true;
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool read_all_ ABSL_GUARDED_BY(mutex_) = false;
  bool winding_down_ ABSL_GUARDED_BY(mutex_) = false;
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

grpc::ServerGenericBidiReactor* StartStreamCall(Router& router, const Route& route,
                                                grpc::CallbackServerContext& context,
                                                const Caller& caller) {
  const auto call = std::make_shared<StreamCall>(router, route);
  call->Start(context, caller);
  return call.get();
}

}  // namespace kiln
