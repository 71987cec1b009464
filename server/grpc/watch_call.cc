// A call whose one request is answered again whenever the server's readiness changes the answer.

#include <memory>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "server/grpc/router.h"
#include "server/grpc/single_request_call.h"
#include "server/grpc/wire.h"

namespace kiln {
namespace {

class WatchCall final : public SingleRequestCall {
 public:
  using SingleRequestCall::SingleRequestCall;

 private:
  void OnAnswered() override {
    if (!call_.status().ok()) return Finish(ToGrpc(call_.status(), context_));
    subscription_.emplace(state_.readiness, [this] {
      absl::MutexLock lock(mutex_);
      Advance();
    });
    absl::MutexLock lock(mutex_);
    watching_ = true;
    Advance();
  }

  void OnWriteDone(bool ok) override {
    if (!ok) cancelled_ = true;
    absl::MutexLock lock(mutex_);
    writing_ = false;
    Advance();
  }

  void OnCancel() override {
    cancelled_ = true;
    absl::MutexLock lock(mutex_);
    Advance();
  }

  void OnDone() override {
    subscription_.reset();
    SingleRequestCall::OnDone();
  }

  void Advance() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!watching_ || writing_) return;
    const absl::Status status = cancelled_ ? absl::CancelledError() : call_.Repeat();
    if (!status.ok()) {
      watching_ = false;
      return Finish(ToGrpc(status));
    }
    if (call_.reply == sent_) return;
    sent_ = call_.reply;
    reply_ = TakeByteBuffer(call_.reply);
    writing_ = true;
    StartWrite(&reply_);
  }

  std::optional<Readiness::Subscription> subscription_;
  absl::Mutex mutex_;
  bool watching_ ABSL_GUARDED_BY(mutex_) = false;
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<absl::Cord> sent_ ABSL_GUARDED_BY(mutex_);
  grpc::ByteBuffer reply_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

grpc::ServerGenericBidiReactor* StartWatchCall(ServerState& state, const Route& route,
                                               grpc::CallbackServerContext& context,
                                               const Caller& caller) {
  return SingleRequestCall::Start(std::make_shared<WatchCall>(state, route, context), caller);
}

}  // namespace kiln
