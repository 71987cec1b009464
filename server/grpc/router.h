// Serves every route over gRPC. gRPC's typed handlers run only once a request has been buffered and
// parsed without a bound; a generic handler can refuse the request before that.

#pragma once

#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/impl/service_type.h>

#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/call/call.h"
#include "server/call/read_slots.h"

namespace kiln {

// Thread-safe. It must outlive the gRPC server.
class Router final : public grpc::CallbackGenericService {
 public:
  explicit Router(ServerState& state);

  // Only before the server starts. It borrows the routes.
  void Add(std::span<const Route> routes);

  // Null if there is none.
  const Route* Find(std::string_view path) const;

  // A placeholder for each service that has a route. Register them so that reflection lists those
  // services.
  std::span<const std::unique_ptr<grpc::Service>> listings() const { return listings_; }

  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override;

  // What the reactors share.
  ServerState& state;
  ReadSlots slots;
  // Separate, since a stream may hold a slot while it has nothing to send.
  ReadSlots stream_slots;

 private:
  absl::flat_hash_map<std::string_view, const Route*> routes_;
  // Such as "/kiln.v1.Inference/".
  std::set<std::string> prefixes_;
  std::vector<std::unique_ptr<grpc::Service>> listings_;
};

// Each starts a reactor that deletes itself when its call is done.
grpc::ServerGenericBidiReactor* StartUnaryCall(Router& router, const Route& route,
                                               grpc::CallbackServerContext& context,
                                               const Caller& caller);
grpc::ServerGenericBidiReactor* StartStreamCall(Router& router, const Route& route,
                                                grpc::CallbackServerContext& context,
                                                const Caller& caller);

}  // namespace kiln
