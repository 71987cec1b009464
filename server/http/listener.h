// An HTTP/1.1 server on --http-address.

#pragma once

#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "server/call/http_route.h"
#include "server/call/state.h"

namespace kiln {

// Destroying it stops it. `state` and the routes must outlive it.
class HttpListener {
 public:
  static absl::StatusOr<std::unique_ptr<HttpListener>> Start(ServerState& state,
                                                             std::span<const HttpRoute> routes);
  ~HttpListener();

  // With the port that the system chose, where the settings said 0.
  const std::string& address() const { return address_; }

  // Reads the TLS files, for new connections to use. Call it on one thread at a time.
  absl::Status RefreshCertificates();

  // From now on each reply ends its connection, so that callers move to another replica.
  void WindDown();

  // Closes every connection, which cancels its call, and waits for the calls to end.
  void Stop();

 private:
  // Keeps Asio, which is slow to compile, out of this header.
  class Parts;

  HttpListener() = default;

  std::unique_ptr<Parts> parts_;
  std::string address_;
};

}  // namespace kiln
