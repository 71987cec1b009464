// A server's address and credentials, and the ways that a channel can go there. Internal to the
// client. Thread-safe.

#pragma once

#include <grpcpp/channel.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kiln/client.h"

namespace kiln::client_internal {

enum class Route {
  // Round-robin, to the replicas that say they are ready.
  kReadyReplicas,
  // Round-robin, to all that can be reached.
  kAllReplicas,
  // To the first that can be reached, for as long as the connection lasts.
  kOneReplica,
};

// Whether making the call "/SERVICE/NAME" twice does no more than making it once.
bool IsSafeToRepeat(std::string_view method);

class Endpoint {
 public:
  static absl::StatusOr<Endpoint> Create(std::string_view address,
                                         const std::optional<TlsOptions>& tls);

  // Whether the address cannot stand for several replicas.
  bool IsSingle() const;

  // A target for each replica, in an order that all clients share. None if they cannot be told
  // apart from here, as behind a proxy.
  std::vector<std::string> Replicas() const;

  // A channel to the address, or to one of Replicas(). Its first call connects it.
  std::shared_ptr<grpc::Channel> Open(Route route, const std::string& replica = "") const;

 private:
  bool IsList() const { return address_.starts_with("ipv4:") || address_.starts_with("ipv6:"); }
  bool IsLoopback() const;

  std::string address_;
  std::optional<TlsOptions> tls_;
  // The address, split as HOST:PORT. For another kind of target these are meaningless, and do not
  // resolve.
  std::string host_;
  std::string port_;
};

}  // namespace kiln::client_internal
