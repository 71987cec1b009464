// Stream: many requests on one call. It always reads, so sending never waits on the caller.

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/proto_utils.h>

#include <deque>

#include "kiln/internal/backoff.h"
#include "kiln/internal/connection.h"
#include "kiln/internal/requests.h"

namespace kiln {
namespace client_internal {

// Owns itself until the call has ended.
class StreamCall final : public grpc::ClientBidiReactor<v1::StreamRequest, v1::StreamResponse>,
                         public std::enable_shared_from_this<StreamCall> {
 public:
  void Start(const Connection& connection, CallOptions options) {
    self_ = shared_from_this();
    options.deadline = options.deadline.value_or(absl::InfiniteFuture());
    connection.Prepare(options, context_);
    grpc::TemplatedGenericStub<v1::StreamRequest, v1::StreamResponse>(connection.channels().back())
        .PrepareBidiStreamingCall(&context_, "/kiln.v1.Inference/Stream", grpc::StubOptions(),
                                  this);
    // Writes start outside any reaction, which gRPC allows only while there is a hold.
    AddHold();
    StartRead(&reply_);
    StartCall();
  }

  PendingCall Send(Request request, const CallOptions& options, PendingCall::Callback done) {
    const auto answer = std::make_shared<Answer>();
    answer->done = std::move(done);
    absl::Status refusal = request.status();
    if (options.deadline || options.wait_for_ready) {
      refusal = absl::InvalidArgumentError("give deadline and wait_for_ready to OpenStream");
    }
    if (refusal.ok()) refusal = Enqueue(*std::move(request), answer);
    if (!refusal.ok()) answer->Give(refusal);
    return PendingCall(answer);
  }

  void StopSending() {
    absl::MutexLock lock(mutex_);
    refusal_.Update(absl::CancelledError("the stream is closed"));
    WriteNext();
  }

  void Cancel() { context_.TryCancel(); }

  absl::Status Wait() const {
    ended_.WaitForNotification();
    return ending_;
  }

 private:
  absl::Status Enqueue(v1::StreamRequest request, const std::shared_ptr<Answer>& answer) {
    absl::MutexLock lock(mutex_);
    if (!refusal_.ok()) return refusal_;
    unsent_.push_back(std::move(request));
    unanswered_.push_back(answer);
    WriteNext();
    return absl::OkStatus();
  }

  // Safe under the lock, since gRPC never runs a reaction inside the call that starts an operation.
  void WriteNext() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!may_write_ || !held_ || (unsent_.empty() && refusal_.ok())) return;
    may_write_ = false;
    if (unsent_.empty()) {
      StartWritesDone();
    } else {
      StartWrite(&unsent_.front());
    }
  }

  void OnWriteDone(bool ok) override {
    absl::MutexLock lock(mutex_);
    unsent_.pop_front();
    may_write_ = ok;
    WriteNext();
  }

  // Null if there is none.
  std::shared_ptr<Answer> TakeOldest() {
    absl::MutexLock lock(mutex_);
    if (unanswered_.empty()) return nullptr;
    std::shared_ptr<Answer> oldest = std::move(unanswered_.front());
    unanswered_.pop_front();
    return oldest;
  }

  absl::StatusOr<CallResult> TakeReply() {
    if (reply_.code() != 0) {
      return WithRetryDelay({static_cast<absl::StatusCode>(reply_.code()), reply_.message()},
                            reply_.has_retry_after_ms() ? reply_.retry_after_ms() : -1);
    }
    return reply_.has_execute() ? ToResult(std::move(*reply_.mutable_execute()))
                                : ToResult(std::move(*reply_.mutable_infer()));
  }

  void OnReadDone(bool ok) override {
    if (const std::shared_ptr<Answer> answer = ok ? TakeOldest() : nullptr) {
      answer->Give(TakeReply());
      StartRead(&reply_);
      return;
    }
    if (ok) {
      ending_ = absl::DataLossError("the server sent a reply that nothing asked for");
      Cancel();
    }
    mutex_.lock();
    held_ = false;
    mutex_.unlock();
    RemoveHold();
  }

  void OnDone(const grpc::Status& status) override {
    const std::shared_ptr<StreamCall> self = std::move(self_);
    ending_.Update(FromGrpc(status, context_));
    const absl::Status failure =
        ending_.ok() ? absl::DataLossError("the server ended the stream without answering")
                     : ending_;
    mutex_.lock();
    refusal_.Update(failure);
    unsent_.clear();
    mutex_.unlock();
    while (const std::shared_ptr<Answer> answer = TakeOldest()) {
      ending_ = failure;
      answer->Give(failure);
    }
    ended_.Notify();
  }

  std::shared_ptr<StreamCall> self_;
  grpc::ClientContext context_;
  v1::StreamResponse reply_;
  absl::Status ending_;
  absl::Notification ended_;

  absl::Mutex mutex_;
  // The first is being written, unless the call has failed.
  std::deque<v1::StreamRequest> unsent_ ABSL_GUARDED_BY(mutex_);
  std::deque<std::shared_ptr<Answer>> unanswered_ ABSL_GUARDED_BY(mutex_);
  // Why it takes no more requests.
  absl::Status refusal_ ABSL_GUARDED_BY(mutex_);
  bool may_write_ ABSL_GUARDED_BY(mutex_) = true;
  bool held_ ABSL_GUARDED_BY(mutex_) = true;
};

}  // namespace client_internal

Stream::~Stream() {
  if (call_ != nullptr) call_->StopSending();
}

PendingCall Stream::Execute(const google::protobuf::Message& op, std::vector<v1::Tensor> inputs,
                            const CallOptions& options, PendingCall::Callback done) const {
  return call_->Send(client_internal::ExecuteRequest(op, std::move(inputs), options), options,
                     std::move(done));
}

PendingCall Stream::Infer(std::string_view model, std::vector<v1::Tensor> inputs,
                          const CallOptions& options, PendingCall::Callback done) const {
  return call_->Send(client_internal::InferRequest(model, std::move(inputs), options), options,
                     std::move(done));
}

absl::Status Stream::Close() const {
  call_->StopSending();
  return call_->Wait();
}

void Stream::Cancel() const { call_->Cancel(); }

Stream Client::OpenStream(const CallOptions& options) const {
  auto call = std::make_shared<client_internal::StreamCall>();
  call->Start(*connection_, options);
  return Stream(std::move(call));
}

}  // namespace kiln
