// A call of many requests, which run side by side and are answered in order.

#include <algorithm>
#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "server/call/call.h"
#include "server/grpc/router.h"

namespace kiln {
namespace {

// A stream stops reading while this many of its requests, or of their bytes, are unanswered.
constexpr size_t kWindowRequests = 32;
constexpr size_t kWindowBytes = 16 << 20;

// Operations start only under the lock and before Finish(), after which gRPC may end the call at
// any moment. gRPC never reacts from within the start of one.
class StreamCall final : public grpc::ServerGenericBidiReactor,
                         public ReadSlots::Reader,
                         public std::enable_shared_from_this<StreamCall> {
 public:
  StreamCall(RequestPath& path, const Method& method, Admission::Ticket ticket)
      : path_(path), state_(path.state), method_(method), ticket_(std::move(ticket)) {}

  void Start(grpc::CallbackServerContext& context) {
    self_ = shared_from_this();
    deadline_ = DeadlineOf(context);
    open_.emplace(state_.open_calls, context, [this] {
      mutex_.lock();
      winding_down_ = true;
      AdvanceAndUnlock();
    });
    mutex_.lock();
    AdvanceAndUnlock();
  }

 private:
  struct Slot {
    Exchange exchange;
    size_t bytes;
    bool answered = false;
  };

  void OnSlot() override {
    absl::ReleasableMutexLock lock(mutex_);
    if (!finished_) return StartRead(&body_);
    lock.Release();
    path_.stream_turns.Done(*this);
  }

  // A stream may stay idle for as long as it likes.
  void OnTimeout() override {}
  bool MayBeIdle() const override { return !has_read_; }
  // Room for a request twice the size of the last, so that many streams of moderate ones can pause.
  double Share() const override {
    return has_read_ ? std::min(1.0, 2.0 * latest_bytes_ / state_.settings.limits.request_bytes)
                     : 1;
  }

  void OnReadDone(bool ok) override {
    has_read_ = true;
    latest_bytes_ = body_.Length();
    path_.stream_turns.Done(*this);
    if (Slot* slot = ok ? AddSlot() : nullptr) Submit(*slot);
    mutex_.lock();
    reading_ = false;
    read_all_ |= !ok;
    AdvanceAndUnlock();
  }

  // For the request in `body_`. Null if it has come too late.
  Slot* AddSlot() {
    absl::MutexLock lock(mutex_);
    if (finished_) return nullptr;
    const size_t bytes = body_.Length();
    window_bytes_ += bytes;
    expect_large_ = bytes > state_.settings.limits.look_ahead_bytes;
    return window_.emplace_back(new Slot{Exchange(method_, state_), bytes}).get();
  }

  void Submit(Slot& slot) {
    Exchange& exchange = slot.exchange;
    exchange.job.deadline = deadline_;
    exchange.job.cancelled = &cancelled_;
    auto answered = [self = shared_from_this(), &slot] {
      self->mutex_.lock();
      slot.answered = true;
      self->AdvanceAndUnlock();
    };
    if (!exchange.Decode(body_)) return answered();
    absl::StatusOr<Admission::Ticket> ticket = state_.engine.admission().Admit(slot.bytes);
    if (!ticket.ok()) {
      exchange.Refuse(ticket.status());
      return answered();
    }
    exchange.job.ticket = *std::move(ticket);
    exchange.Run(std::move(answered));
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

  // Starts whatever has become possible.
  void AdvanceAndUnlock() ABSL_UNLOCK_FUNCTION(mutex_) {
    const bool cancelled = cancelled_;
    while (!writing_ && !window_.empty() && window_.front()->answered) {
      if (cancelled) {
        Retire();
        continue;
      }
      writing_ = true;
      open_->StartWaiting(state_.settings.write_timeout);
      StartWrite(&window_.front()->exchange.reply);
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
    if (waiter != nullptr) path_.stream_turns.Wait(waiter);
  }

  RequestPath& path_;
  ServerState& state_;
  const Method& method_;
  const Admission::Ticket ticket_;
  absl::Time deadline_;
  std::shared_ptr<StreamCall> self_;
  std::optional<OpenCalls::Call> open_;
  std::atomic<bool> cancelled_ = false;
  std::atomic<bool> has_read_ = false;
  std::atomic<size_t> latest_bytes_ = 0;
  grpc::ByteBuffer body_;

  absl::Mutex mutex_;
  std::deque<std::unique_ptr<Slot>> window_ ABSL_GUARDED_BY(mutex_);
  size_t window_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  // A stream of small requests reads without a slot, which it would hold while idle.
  bool expect_large_ ABSL_GUARDED_BY(mutex_) = true;
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool read_all_ ABSL_GUARDED_BY(mutex_) = false;
  bool winding_down_ ABSL_GUARDED_BY(mutex_) = false;
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

grpc::ServerGenericBidiReactor* StartStreamCall(RequestPath& path, const Method& method,
                                                grpc::CallbackServerContext& context,
                                                Admission::Ticket ticket) {
  const auto call = std::make_shared<StreamCall>(path, method, std::move(ticket));
  call->Start(context);
  return call.get();
}

}  // namespace kiln
