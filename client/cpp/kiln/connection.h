// A channel, and what every call on it has in common. Internal to the client. Thread-safe.

#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <memory>
#include <string>
#include <string_view>

#include "kiln/client.h"

namespace kiln {

class Client::Connection {
 public:
  static absl::StatusOr<std::shared_ptr<const Connection>> Create(std::string_view address,
                                                                  const ClientOptions& options);

  // Makes the unary call `method`, which is "/SERVICE/NAME".
  absl::Status Call(const std::string& method, const google::protobuf::Message& request,
                    google::protobuf::Message& response, const CallOptions& options) const;

  // Gives a call its deadline and its token.
  void Prepare(const CallOptions& options, grpc::ClientContext& context) const;

  absl::Time Deadline(const CallOptions& options) const;

  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }

 private:
  std::shared_ptr<grpc::Channel> channel_;
  absl::Duration timeout_;
  std::string token_;
};

inline absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace kiln
