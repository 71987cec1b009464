// A call with one answer: wait for a read slot, read, run, reply. An upload or a download reads or
// writes its other messages while it runs.

#include <atomic>
#include <memory>
#include <optional>
#include <semaphore>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/errors/refusal.h"
#include "server/grpc/router.h"
#include "server/grpc/wire.h"

namespace kiln {
namespace {

class UnaryCall final : public grpc::ServerGenericBidiReactor,
                        public ReadSlots::Reader,
                        private MessageStream {
 public:
  UnaryCall(Router& router, const Route& route, grpc::CallbackServerContext& context)
      : router_(router), context_(context), call_(route, router.state) {
    call_.job.deadline = DeadlineOf(context);
    call_.job.cancelled = &cancelled_;
  }

  void Start(const std::shared_ptr<UnaryCall>& self, const Caller& caller) {
    self_ = self;
    if (!call_.Open(caller)) return Finish(ToGrpc(call_.status()));
    if (call_.route().carries_tensors()) {
      ListIn(router_.state.open_calls);
      return router_.slots.Wait(self);
    }
    ListIn(router_.state.unawaited_calls);
    open_->StartWaiting(settings().read_timeout);
    StartRead(&buffer_);
  }

 private:
  const Settings& settings() const { return router_.state.settings; }

  void ListIn(OpenCalls& calls) {
    open_.emplace(calls, [this] { context_.TryCancel(); });
  }

  void OnSlot() override { StartRead(&buffer_); }

  void OnTimeout() override {
    if (read_over_.exchange(true)) return;
    call_.Refuse(Refusal("read_timeout", absl::DeadlineExceededError(absl::StrCat(
                                             "the request did not arrive within --read-timeout, "
                                             "which is ",
                                             absl::FormatDuration(settings().read_timeout)))));
    Reply();
  }

  void OnReadDone(bool ok) override {
    if (transferring_) return EndWait(ok);
    if (call_.route().carries_tensors()) {
      router_.slots.Done(*this);
    } else if (call_.route().role == Role::kAnyone) {
      open_->StopWaiting();
    } else {
      ListIn(router_.state.open_calls);
    }
    if (read_over_.exchange(true)) return;
    const Route::Messages messages = call_.route().messages;
    if (!ok && context_.IsCancelled()) {
      call_.Refuse(absl::CancelledError("the call ended before its request had arrived"));
    } else if (!ok && messages != Route::Messages::kUpload) {
      call_.Refuse(absl::InvalidArgumentError("the call has no request"));
    } else if (call_.Decode(ok ? TakeCord(buffer_) : absl::Cord())) {
      transferring_ = messages != Route::Messages::kOneEach;
      return call_.Run([this] { Reply(); }, transferring_ ? this : nullptr);
    }
    Reply();
  }

  void Reply() {
    open_->StartWaiting(settings().write_timeout);
    if (!call_.status().ok() || call_.route().messages == Route::Messages::kDownload) {
      return Finish(ToGrpc(call_.status()));
    }
    reply_ = TakeByteBuffer(call_.reply);
    StartWriteAndFinish(&reply_, {}, grpc::Status::OK);
  }

  absl::StatusOr<bool> Read(absl::Cord& message) override {
    open_->StartWaiting(settings().read_timeout);
    StartRead(&buffer_);
    const bool read = Wait();
    if (context_.IsCancelled()) return absl::CancelledError("the caller left or stalled");
    if (read) message = TakeCord(buffer_);
    return read;
  }

  absl::Status Write(absl::Cord message) override {
    open_->StartWaiting(settings().write_timeout);
    reply_ = TakeByteBuffer(message);
    StartWrite(&reply_);
    return Wait() ? absl::OkStatus() : absl::CancelledError("the caller left");
  }

  void OnWriteDone(bool ok) override { EndWait(ok); }

  // Blocks the action's thread until its read or write has ended, and returns whether it succeeded.
  bool Wait() {
    ended_.acquire();
    open_->StopWaiting();
    return succeeded_;
  }

  void EndWait(bool ok) {
    succeeded_ = ok;
    ended_.release();
  }

  void OnCancel() override { cancelled_ = true; }
  void OnDone() override {
    open_.reset();
    self_ = nullptr;
  }

  Router& router_;
  grpc::CallbackServerContext& context_;
  std::shared_ptr<UnaryCall> self_;
  std::optional<OpenCalls::Entry> open_;
  // Set when the first read ends or times out. Whichever happens first answers the call.
  std::atomic<bool> read_over_ = false;
  std::atomic<bool> cancelled_ = false;
  grpc::ByteBuffer buffer_;
  Call call_;
  grpc::ByteBuffer reply_;

  // For an upload or a download.
  bool transferring_ = false;
  bool succeeded_ = false;
  std::binary_semaphore ended_{0};
};

}  // namespace

grpc::ServerGenericBidiReactor* StartUnaryCall(Router& router, const Route& route,
                                               grpc::CallbackServerContext& context,
                                               const Caller& caller) {
  const auto call = std::make_shared<UnaryCall>(router, route, context);
  call->Start(call, caller);
  return call.get();
}

}  // namespace kiln
