// Serves every route over gRPC. gRPC's typed handlers run only once a request has been buffered and
// parsed without a bound; a generic handler can refuse the request before that.

#pragma once

#include <grpcpp/generic/callback_generic_service.h>

#include <span>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "server/call/call.h"

namespace kiln {

// Thread-safe. It must outlive the gRPC server.
class Router final : public grpc::CallbackGenericService {
 public:
  // It borrows the routes.
  Router(ServerState& state, std::span<const Route> routes);

  // Null if there is none.
  const Route* Find(std::string_view path) const;

  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override;

 private:
  ServerState& state_;
  absl::flat_hash_map<std::string_view, const Route*> routes_;
};

// Each starts a reactor that deletes itself when its call is done.
using StartCall = grpc::ServerGenericBidiReactor*(ServerState& state, const Route& route,
                                                  grpc::CallbackServerContext& context,
                                                  const Caller& caller);
StartCall StartUnaryCall, StartStreamCall, StartWatchCall;

}  // namespace kiln
