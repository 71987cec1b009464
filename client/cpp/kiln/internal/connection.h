// The channels to a server, and what every call on them has in common. Internal to the client.
// Thread-safe.

#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "kiln/client.h"
#include "kiln/internal/backoff.h"
#include "kiln/internal/endpoint.h"

namespace kiln::client_internal {

inline constexpr absl::Duration kPollInterval = absl::Milliseconds(50);

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  using Handle = std::shared_ptr<const Connection>;
  using Channels = std::vector<std::shared_ptr<grpc::Channel>>;

  static absl::StatusOr<Handle> Create(std::string_view address, const ClientOptions& options);

  // Makes the unary call `method`, which is "/SERVICE/NAME".
  absl::Status Call(const std::string& method, const google::protobuf::Message& request,
                    google::protobuf::Message& response, const CallOptions& options) const;

  // Whether the server is ready. An error if it does not answer.
  absl::StatusOr<bool> CheckHealth(const CallOptions& options) const;

  // The replica that the admin calls have used so far or, once it is gone, the first that answers.
  Handle Pinned(const CallOptions& options) const;

  // As Client::Replicas().
  std::vector<Handle> Replicas() const;

  // Gives a call its deadline, its token and its trace.
  void Prepare(const CallOptions& options, grpc::ClientContext& context) const;

  // `options` with a deadline, for a call that takes several attempts or steps.
  CallOptions WithDeadline(CallOptions options) const;

  // A call that is safe to repeat tries these channels in order while it is UNAVAILABLE. If there
  // are two, the second takes over when no replica is ready, and when one dies part way through its
  // reply, after which gRPC does not retry. Other calls use the last.
  const Channels& channels() const { return channels_; }

  // Shared with Pinned() and Replicas(). Null if refusals for overload are not retried.
  RetryBudget* retry_budget() const { return retry_budget_.get(); }

 private:
  absl::Status CallOnChannels(const std::string& method, const google::protobuf::Message& request,
                              google::protobuf::Message& response,
                              const CallOptions& options) const;
  absl::Status CallOn(const std::shared_ptr<grpc::Channel>& channel, const std::string& method,
                      const google::protobuf::Message& request, google::protobuf::Message& response,
                      const CallOptions& options) const;
  // A new connection that stays on `replica` or, without one, on whichever it reaches.
  Handle To(const std::string& replica) const;
  bool Answers(absl::Time deadline) const;

  std::shared_ptr<const Endpoint> endpoint_;
  Channels channels_;
  absl::Duration timeout_;
  std::string token_;
  std::shared_ptr<RetryBudget> retry_budget_;
  // What Pinned() gives if it finds no replica. Null unless this connection balances.
  Handle unresolved_;

  mutable absl::Mutex mutex_;
  mutable Handle pinned_ ABSL_GUARDED_BY(mutex_);
};

// RESOURCE_EXHAUSTED past protobuf's own limit. The server's limit is lower, and the server's
// refusal states it.
absl::Status CheckSize(const google::protobuf::Message& request);

inline absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

// The same, with the retry delay in the trailers of the call, which must have ended.
absl::Status FromGrpc(const grpc::Status& status, const grpc::ClientContext& context);

}  // namespace kiln::client_internal
