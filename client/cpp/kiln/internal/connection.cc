#include "kiln/internal/connection.h"

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/proto_utils.h>

#include <algorithm>
#include <limits>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "google/protobuf/wrappers.pb.h"

namespace kiln::client_internal {
namespace {

using google::protobuf::Message;

constexpr const char* kHealthCheck = "/grpc.health.v1.Health/Check";

}  // namespace

absl::Status CheckSize(const Message& request) {
  constexpr size_t kMaxMessageBytes = std::numeric_limits<int32_t>::max();
  const size_t bytes = request.ByteSizeLong();
  if (bytes <= kMaxMessageBytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "the request has ", bytes, " bytes, but a message holds at most ", kMaxMessageBytes));
}

absl::Status FromGrpc(const grpc::Status& status, const grpc::ClientContext& context) {
  if (status.ok()) return absl::OkStatus();
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto pushback = trailers.find("grpc-retry-pushback-ms");
  int64_t milliseconds = 0;
  if (pushback == trailers.end() ||
      !absl::SimpleAtoi({pushback->second.data(), pushback->second.size()}, &milliseconds)) {
    return FromGrpc(status);
  }
  return WithRetryDelay(FromGrpc(status), milliseconds);
}

absl::StatusOr<Connection::Handle> Connection::Create(std::string_view address,
                                                      const ClientOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const Endpoint endpoint, Endpoint::Create(address, options.tls));
  // gRPC aborts on metadata that is not printable.
  if (!std::ranges::all_of(options.token, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError("a token is one word of printable ASCII");
  }
  auto connection = std::make_shared<Connection>();
  connection->endpoint_ = std::make_shared<Endpoint>(endpoint);
  connection->timeout_ = options.timeout;
  connection->token_ = options.token;
  if (options.retry_overload) connection->retry_budget_ = std::make_shared<RetryBudget>();
  if (endpoint.IsSingle()) return connection->To("");
  connection->channels_ = {endpoint.Open(Route::kReadyReplicas),
                           endpoint.Open(Route::kAllReplicas)};
  connection->unresolved_ = connection->To("");
  return connection;
}

Connection::Handle Connection::To(const std::string& replica) const {
  auto connection = std::make_shared<Connection>();
  connection->endpoint_ = endpoint_;
  connection->channels_ = {endpoint_->Open(Route::kOneReplica, replica)};
  connection->timeout_ = timeout_;
  connection->token_ = token_;
  connection->retry_budget_ = retry_budget_;
  return connection;
}

absl::Status Connection::CallOn(const std::shared_ptr<grpc::Channel>& channel,
                                const std::string& method, const Message& request,
                                Message& response, const CallOptions& options) const {
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  Prepare(options, context);
  grpc::Status status;
  const auto call = grpc::TemplatedGenericStub<Message, Message>(channel).PrepareUnaryCall(
      &context, method, request, &queue);
  call->StartCall();
  call->Finish(&response, &status, &status);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);
  return FromGrpc(status, context);
}

absl::Status Connection::CallOnChannels(const std::string& method, const Message& request,
                                        Message& response, const CallOptions& options) const {
  if (channels_.size() == 1 || !(IsSafeToRepeat(method) || method == kHealthCheck)) {
    return CallOn(channels_.back(), method, request, response, options);
  }
  absl::Status status;
  for (const auto& channel : channels_) {
    status = CallOn(channel, method, request, response, options);
    if (!absl::IsUnavailable(status)) break;
  }
  return status;
}

absl::Status Connection::Call(const std::string& method, const Message& request, Message& response,
                              const CallOptions& options) const {
  ABSL_RETURN_IF_ERROR(CheckSize(request));
  const CallOptions timed = WithDeadline(options);
  const bool infers = method.starts_with("/kiln.v1.Inference/") ||
                      method.starts_with("/kiln.v1.Text/") || method.starts_with("/kiln.v1.Image/");
  Backoff backoff(infers ? retry_budget() : nullptr, *timed.deadline);
  while (true) {
    const absl::Status status = CallOnChannels(method, request, response, timed);
    const std::optional<absl::Duration> pause = backoff.PauseAfter(status, absl::Now());
    if (!pause) return backoff.outcome();
    absl::SleepFor(*pause);
  }
}

absl::StatusOr<bool> Connection::CheckHealth(const CallOptions& options) const {
  // These have the wire format of grpc.health.v1's messages. Generating those here would clash with
  // the copy that many programs link already.
  const google::protobuf::StringValue request;
  google::protobuf::Int32Value response;
  constexpr int kServing = 1;
  ABSL_RETURN_IF_ERROR(Call(kHealthCheck, request, response, options));
  return response.value() == kServing;
}

// A replica that is not ready still counts as answering, since it may be the one that needs an
// admin.
bool Connection::Answers(absl::Time deadline) const {
  constexpr absl::Duration kPatience = absl::Seconds(5);
  const absl::Status status =
      CheckHealth({.deadline = std::min(deadline, absl::Now() + kPatience)}).status();
  return !absl::IsUnavailable(status) && !absl::IsDeadlineExceeded(status);
}

Connection::Handle Connection::Pinned(const CallOptions& options) const {
  if (unresolved_ == nullptr) return shared_from_this();
  const absl::Time deadline = *WithDeadline(options).deadline;
  while (true) {
    mutex_.lock();
    Handle known = pinned_;
    mutex_.unlock();
    if (known != nullptr && known->Answers(deadline)) return known;
    const std::vector<std::string> targets = endpoint_->Replicas();
    for (const std::string& target : targets) {
      Handle replica = To(target);
      if (!replica->Answers(deadline)) continue;
      absl::MutexLock lock(mutex_);
      if (pinned_ == known) pinned_ = std::move(replica);
      return pinned_;
    }
    if (!options.wait_for_ready || targets.empty() || absl::Now() + kPollInterval >= deadline) {
      // No replica answered. The call on this connection will report why.
      return unresolved_;
    }
    absl::SleepFor(kPollInterval);
  }
}

std::vector<Connection::Handle> Connection::Replicas() const {
  // Behind a load balancer that picks among 3 replicas at random, this many connections miss a
  // given replica 1 time in 17,000.
  constexpr int kFreshConnections = 24;
  std::vector<std::string> targets;
  if (!endpoint_->IsSingle()) targets = endpoint_->Replicas();
  if (targets.size() <= 1) targets.assign(kFreshConnections, "");
  std::vector<Handle> replicas;
  replicas.reserve(targets.size());
  for (const std::string& target : targets) replicas.push_back(To(target));
  return replicas;
}

void Connection::Prepare(const CallOptions& options, grpc::ClientContext& context) const {
  const absl::Time deadline = options.deadline.value_or(absl::Now() + timeout_);
  // gRPC takes a time before 1970 for no deadline at all.
  context.set_deadline(absl::ToChronoTime(std::max(deadline, absl::UnixEpoch())));
  context.set_wait_for_ready(options.wait_for_ready);
  if (!token_.empty()) context.AddMetadata("authorization", "Bearer " + token_);
  if (const std::string& trace = options.traceparent;
      !trace.empty() && std::ranges::all_of(trace, absl::ascii_isprint)) {
    context.AddMetadata("traceparent", trace);
  }
}

CallOptions Connection::WithDeadline(CallOptions options) const {
  if (!options.deadline) options.deadline = absl::Now() + timeout_;
  return options;
}

}  // namespace kiln::client_internal
