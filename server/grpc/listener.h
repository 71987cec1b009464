// A gRPC server on one address.

#pragma once

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/config/settings.h"
#include "server/grpc/router.h"

namespace kiln {

// Thread-safe. Its router must outlive it.
class Listener {
 public:
  // For --address.
  static absl::StatusOr<Listener> ForCalls(const Settings& settings,
                                           std::shared_ptr<grpc::ServerCredentials> credentials,
                                           Router& router, Intake& intake);
  // For --health-address.
  static absl::StatusOr<Listener> ForHealth(const Settings& settings,
                                            std::shared_ptr<grpc::ServerCredentials> credentials,
                                            Router& router);

  // With the port that the system chose, where the settings said 0.
  const std::string& address() const { return address_; }

  // Sends GOAWAY, waits up to a second for calls to end, and cancels the rest.
  void Stop();

 private:
  static absl::StatusOr<Listener> Start(grpc::ServerBuilder& builder, const std::string& address,
                                        std::shared_ptr<grpc::ServerCredentials> credentials,
                                        Router& router);

  std::unique_ptr<grpc::Server> server_;
  std::string address_;
};

}  // namespace kiln
