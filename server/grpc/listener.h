// A gRPC server on one address.

#pragma once

#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/config/settings.h"
#include "server/grpc/router.h"

namespace kiln {

// Thread-safe. It serves health, at first as live but not ready.
class Listener {
 public:
  // For --address. The router must outlive it.
  static absl::StatusOr<Listener> ForCalls(const Settings& settings,
                                           std::shared_ptr<grpc::ServerCredentials> credentials,
                                           Router& router);
  // For --health-address. `generic` is given every other call.
  static absl::StatusOr<Listener> ForHealth(const Settings& settings,
                                            std::shared_ptr<grpc::ServerCredentials> credentials,
                                            grpc::CallbackGenericService& generic);

  // With the port that the system chose, where the settings said 0.
  const std::string& address() const { return address_; }

  void SetReady(bool ready);

  // Sends GOAWAY, waits up to a second for calls to end, and cancels the rest.
  void Stop();

 private:
  static absl::StatusOr<Listener> Start(grpc::ServerBuilder& builder, const std::string& address,
                                        std::shared_ptr<grpc::ServerCredentials> credentials);

  std::unique_ptr<grpc::Server> server_;
  std::string address_;
};

}  // namespace kiln
