// A streaming call, whose requests run concurrently and are answered in order.

#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "server/grpc/io/event_loop.h"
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
                         public ReadQueue::Reader,
                         public std::enable_shared_from_this<StreamCall> {
 public:
  StreamCall(ServerState& state, const Route& route, grpc::CallbackServerContext& context)
      : state_(state),
        context_(context),
        whole_(route, state),
        reads_(state.intake.QueueFor(route)) {}

  void Start(const Caller& caller) {
    self_ = shared_from_this();
    if (!whole_.Open(caller)) {
      // OnCancel() may still come, and must not finish the call again.
      absl::MutexLock lock(mutex_);
      finished_ = true;
      return Finish(ToGrpc(whole_.status()));
    }
    deadline_ = DeadlineOf(context_);
    const auto cancel = [this] { context_.TryCancel(); };
    open_.emplace(state_.open_calls, cancel, [this] {
      mutex_.lock();
      winding_down_ = true;
      AdvanceAndUnlock();
    });
    mutex_.lock();
    expected_bytes_ = whole_.guess().body_bytes;
    AdvanceAndUnlock();
  }

 private:
  struct Pending {
    Call call;
    size_t bytes;
    grpc::ByteBuffer reply;
    bool answered = false;
  };

  void BeginRead() override {
    absl::ReleasableMutexLock lock(mutex_);
    if (!finished_) return StartRead(&body_);
    lock.Release();
    reads_.Done(*this);
  }

  // Only the end of the call drops a request that has partly arrived, so the requests that are
  // still unanswered end with it.
  void Abort(const absl::Status& status) override {
    absl::MutexLock lock(mutex_);
    if (finished_) return;
    state_.recorder.Record({whole_.route().name()}, status, whole_.ids());
    if (!window_.empty()) return context_.TryCancel();
    finished_ = true;
    Finish(ToGrpc(status, context_));
  }

  void OnReadDone(bool ok) override {
    reads_.Done(*this);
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
    expected_bytes_ = state_.intake.senders.AllowanceAfter(bytes);
    return window_.emplace_back(new Pending{Call(whole_.route(), state_, &whole_), bytes}).get();
  }

  void Submit(Pending& pending) {
    Call& call = pending.call;
    call.job.deadline = deadline_;
    call.job.cancelled = &cancelled_;
    call.job.before_long_run = EventLoop::HandOver;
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
    // It may have finished while it was waiting to read.
    reads_.Done(*this);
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
      // The route has no reply that could carry a status.
      if (const Call& call = window_.front()->call; call.route().encode == nullptr) {
        failure_.Update(call.status());
      }
      if (cancelled || !failure_.ok()) {
        Retire();
        continue;
      }
      writing_ = true;
      open_->StartWaiting(state_.settings.write_timeout);
      StartWrite(&window_.front()->reply);
    }
    if (cancelled) failure_ = absl::CancelledError();
    const bool ending = read_all_ || winding_down_ || !failure_.ok();
    if (ending && window_.empty() && !std::exchange(finished_, true)) {
      if (!read_all_) {
        failure_.Update(
            absl::UnavailableError("the server is stopping; what is unanswered did not run"));
      }
      Finish(ToGrpc(failure_, context_));
    }
    const bool read = !ending && !finished_ && !reading_ && window_.size() < kWindowRequests &&
                      window_bytes_ < kWindowBytes;
    reading_ |= read;
    const std::shared_ptr<StreamCall> reader = read ? shared_from_this() : nullptr;
    const size_t expected_bytes = expected_bytes_;
    mutex_.unlock();
    if (reader != nullptr) reader->reads_.Wait(reader, expected_bytes);
  }

  ServerState& state_;
  grpc::CallbackServerContext& context_;
  Call whole_;
  ReadQueue& reads_;
  absl::Time deadline_;
  std::shared_ptr<StreamCall> self_;
  std::optional<OpenCalls::Entry> open_;
  std::atomic<bool> cancelled_ = false;
  grpc::ByteBuffer body_;

  absl::Mutex mutex_;
  std::deque<std::unique_ptr<Pending>> window_ ABSL_GUARDED_BY(mutex_);
  size_t window_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  // Of the next request.
  size_t expected_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool read_all_ ABSL_GUARDED_BY(mutex_) = false;
  bool winding_down_ ABSL_GUARDED_BY(mutex_) = false;
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

grpc::ServerGenericBidiReactor* StartStreamCall(ServerState& state, const Route& route,
                                                grpc::CallbackServerContext& context,
                                                const Caller& caller) {
  const auto call = std::make_shared<StreamCall>(state, route, context);
  call->Start(caller);
  return call.get();
}

}  // namespace kiln
