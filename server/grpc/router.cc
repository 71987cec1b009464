#include "server/grpc/router.h"

#include <grpc/grpc_security.h>

#include <string>

#include "absl/hash/hash.h"
#include "server/grpc/wire.h"

namespace kiln {
namespace {

// A hash of the connection that a call came on.
size_t ConnectionOf(grpc::CallbackServerContext& context) {
  const std::string peer = context.peer();
  if (!peer.starts_with("unix")) return absl::HashOf(peer);
  // Unix socket peers have no address, but each connection has a security context of its own.
  grpc_auth_context* security = grpc_call_auth_context(context.c_call());
  const size_t hash = absl::HashOf(security);
  grpc_auth_context_release(security);
  return hash;
}

}  // namespace

Router::Router(ServerState& state, std::span<const Route> routes) : state_(state) {
  for (const Route& route : routes) routes_[route.path] = &route;
}

const Route* Router::Find(std::string_view path) const {
  const auto found = routes_.find(path);
  return found == routes_.end() ? nullptr : found->second;
}

grpc::ServerGenericBidiReactor* Router::CreateReactor(grpc::GenericCallbackServerContext* context) {
  const Route* route = Find(context->method());
  // CheckMethods() has already refused methods that have no route.
  if (route == nullptr) return CallbackGenericService::CreateReactor(context);
  const auto& headers = context->client_metadata();
  const Caller caller{Header(headers, "authorization"),
                      route->carries_tensors() ? ConnectionOf(*context) : 0,
                      [context] { context->TryCancel(); }, Header(headers, "traceparent"),
                      Header(headers, "x-request-id")};
  StartCall* start = route->messages == Route::Messages::kStream  ? StartStreamCall
                     : route->messages == Route::Messages::kWatch ? StartWatchCall
                                                                  : StartUnaryCall;
  return start(state_, *route, *context, caller);
}

}  // namespace kiln
