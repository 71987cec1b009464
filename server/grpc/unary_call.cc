// A call with one answer. An upload or a download reads or writes its other messages while it runs.

#include <memory>
#include <semaphore>

#include "server/grpc/router.h"
#include "server/grpc/single_request_call.h"
#include "server/grpc/wire.h"

namespace kiln {
namespace {

class UnaryCall final : public SingleRequestCall, private MessageStream {
 public:
  using SingleRequestCall::SingleRequestCall;

 private:
  MessageStream* OpenStream() override {
    transferring_ = call_.route().messages != Route::Messages::kOneEach;
    return transferring_ ? this : nullptr;
  }

  void OnAnswered() override {
    open_->StartWaiting(state_.settings.write_timeout);
    if (!call_.status().ok() || call_.route().messages == Route::Messages::kDownload) {
      return Finish(ToGrpc(call_.status(), context_));
    }
    reply_ = TakeByteBuffer(call_.reply);
    StartWriteAndFinish(&reply_, {}, grpc::Status::OK);
  }

  absl::StatusOr<bool> Read(absl::Cord& message) override {
    open_->StartWaiting(state_.settings.read_timeout);
    StartRead(&buffer_);
    const bool read = Wait();
    if (context_.IsCancelled()) return absl::CancelledError("the caller left or stalled");
    if (read) message = TakeCord(buffer_);
    return read;
  }

  absl::Status Write(absl::Cord message) override {
    open_->StartWaiting(state_.settings.write_timeout);
    reply_ = TakeByteBuffer(message);
    StartWrite(&reply_);
    return Wait() ? absl::OkStatus() : absl::CancelledError("the caller left");
  }

  void OnReadDone(bool ok) override {
    if (transferring_) return EndWait(ok);
    SingleRequestCall::OnReadDone(ok);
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

  grpc::ByteBuffer reply_;

  // For an upload or a download.
  bool transferring_ = false;
  bool succeeded_ = false;
  std::binary_semaphore ended_{0};
};

}  // namespace

grpc::ServerGenericBidiReactor* StartUnaryCall(ServerState& state, const Route& route,
                                               grpc::CallbackServerContext& context,
                                               const Caller& caller) {
  return SingleRequestCall::Start(std::make_shared<UnaryCall>(state, route, context), caller);
}

}  // namespace kiln
