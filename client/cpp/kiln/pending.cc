// Client::StartExecute and Client::StartInfer: unary calls that nobody blocks on.

#include <grpcpp/alarm.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/proto_utils.h>

#include <deque>

#include "absl/time/clock.h"
#include "kiln/internal/backoff.h"
#include "kiln/internal/connection.h"
#include "kiln/internal/requests.h"

namespace kiln {
namespace client_internal {
namespace {

// Owned by the callback of its attempt, or of the alarm that ends its pause.
class AsyncCall : public std::enable_shared_from_this<AsyncCall> {
 public:
  AsyncCall(Connection::Handle connection, v1::StreamRequest request, const CallOptions& options,
            std::shared_ptr<Answer> answer)
      : connection_(std::move(connection)),
        request_(std::move(request)),
        options_(connection_->WithDeadline(options)),
        answer_(std::move(answer)),
        backoff_(connection_->retry_budget(), *options_.deadline) {}

  // On the channel of this number.
  void Attempt(size_t number) {
    using google::protobuf::Message;
    grpc::ClientContext* const context = NewContext();
    grpc::TemplatedGenericStub<Message, Message>(connection_->channels()[number])
        .UnaryCall(context, MethodOf(request_), grpc::StubOptions(), &BodyOf(request_), &response_,
                   [self = shared_from_this(), number, context](const grpc::Status& status) {
                     self->Finish(number, FromGrpc(status, *context));
                   });
  }

  void Cancel() {
    absl::MutexLock lock(mutex_);
    cancelled_ = true;
    if (!contexts_.empty()) contexts_.back().TryCancel();
    if (alarm_) alarm_->Cancel();
  }

 private:
  grpc::ClientContext* NewContext() {
    absl::MutexLock lock(mutex_);
    grpc::ClientContext& context = contexts_.emplace_back();
    connection_->Prepare(options_, context);
    if (cancelled_) context.TryCancel();
    return &context;
  }

  void Finish(size_t number, const absl::Status& status) {
    if (absl::IsUnavailable(status) && number + 1 < connection_->channels().size()) {
      Attempt(number + 1);
    } else if (const auto pause = backoff_.PauseAfter(status, absl::Now())) {
      Pause(*pause);
    } else if (status.ok()) {
      answer_->Give(ToResult(std::move(response_)));
    } else {
      answer_->Give(backoff_.outcome());
    }
  }

  // Safe under the lock, since an alarm never runs its callback inside Set() or Cancel().
  void Pause(absl::Duration pause) {
    absl::MutexLock lock(mutex_);
    alarm_.emplace().Set(absl::ToChronoTime(absl::Now() + pause),
                         [self = shared_from_this()](bool /*expired*/) { self->Resume(); });
    if (cancelled_) alarm_->Cancel();
  }

  void Resume() {
    mutex_.lock();
    // An alarm keeps its callback, which owns this call.
    alarm_.reset();
    const bool cancelled = cancelled_;
    mutex_.unlock();
    if (cancelled) {
      answer_->Give(absl::CancelledError("the call was cancelled"));
    } else {
      Attempt(0);
    }
  }

  const Connection::Handle connection_;
  const v1::StreamRequest request_;
  const CallOptions options_;
  const std::shared_ptr<Answer> answer_;
  Backoff backoff_;
  v1::InferResponse response_;

  absl::Mutex mutex_;
  // One for each attempt.
  std::deque<grpc::ClientContext> contexts_ ABSL_GUARDED_BY(mutex_);
  // Set during a pause.
  std::optional<grpc::Alarm> alarm_ ABSL_GUARDED_BY(mutex_);
  bool cancelled_ ABSL_GUARDED_BY(mutex_) = false;
};

PendingCall StartAsync(const Connection::Handle& connection, Request request,
                       const CallOptions& options, PendingCall::Callback done) {
  const auto answer = std::make_shared<Answer>();
  answer->done = std::move(done);
  if (request.ok()) {
    const auto call = std::make_shared<AsyncCall>(connection, *std::move(request), options, answer);
    answer->cancel = [weak = std::weak_ptr(call)] {
      if (const auto running = weak.lock()) running->Cancel();
    };
    call->Attempt(0);
  } else {
    answer->Give(request.status());
  }
  return PendingCall(answer);
}

}  // namespace
}  // namespace client_internal

absl::StatusOr<CallResult> PendingCall::Wait() const {
  answer_->given.WaitForNotification();
  return answer_->result;
}

bool PendingCall::IsDone() const { return answer_->given.HasBeenNotified(); }

void PendingCall::Cancel() const { answer_->cancel(); }

PendingCall Client::StartExecute(const google::protobuf::Message& op,
                                 std::vector<v1::Tensor> inputs, const CallOptions& options,
                                 PendingCall::Callback done) const {
  return client_internal::StartAsync(
      connection_, client_internal::ExecuteRequest(op, std::move(inputs), options), options,
      std::move(done));
}

PendingCall Client::StartInfer(std::string_view model, std::vector<v1::Tensor> inputs,
                               const CallOptions& options, PendingCall::Callback done) const {
  return client_internal::StartAsync(
      connection_, client_internal::InferRequest(model, std::move(inputs), options), options,
      std::move(done));
}

}  // namespace kiln
