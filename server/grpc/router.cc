#include "server/grpc/router.h"

#include <grpc/grpc_security.h>
#include <grpcpp/support/method_handler.h>

#include <algorithm>
#include <string>

#include "absl/hash/hash.h"
#include "server/grpc/wire.h"

namespace kiln {
namespace {

// Reflection lists only services with a method that is not generic, so this service has one such
// method, with an empty name.
class ListedService final : public grpc::Service {
 public:
  explicit ListedService(const char* prefix) {
    AddMethod(new grpc::internal::RpcServiceMethod(
        prefix, grpc::internal::RpcMethod::BIDI_STREAMING,
        new grpc::internal::UnknownMethodHandler("the call names no method")));
  }
};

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

ReadSlots::Options SlotOptions(const Settings& settings) {
  // As many reads as would fit if each turned out to be of the largest size.
  const size_t fit = settings.limits.admitted_bytes / settings.limits.request_bytes;
  return {.slots = std::max<size_t>(4, fit),
          .timeout = absl::ToChronoNanoseconds(settings.read_timeout)};
}

}  // namespace

Router::Router(ServerState& state)
    : state(state), slots(SlotOptions(state.settings)), stream_slots(SlotOptions(state.settings)) {}

void Router::Add(std::span<const Route> routes) {
  for (const Route& route : routes) {
    routes_[route.path] = &route;
    const auto [prefix, added] =
        prefixes_.emplace(route.path.substr(0, route.path.size() - route.name().size()));
    if (added) listings_.push_back(std::make_unique<ListedService>(prefix->c_str()));
  }
}

const Route* Router::Find(std::string_view path) const {
  const auto found = routes_.find(path);
  return found == routes_.end() ? nullptr : found->second;
}

grpc::ServerGenericBidiReactor* Router::CreateReactor(grpc::GenericCallbackServerContext* context) {
  const Route* route = Find(context->method());
  // AuthForCalls() has already refused methods that have no route.
  if (route == nullptr) return CallbackGenericService::CreateReactor(context);
  const Caller caller{Header(context->client_metadata(), "authorization"),
                      route->carries_tensors() ? ConnectionOf(*context) : 0,
                      [context] { context->TryCancel(); }};
  const bool streams = route->messages == Route::Messages::kStream;
  return (streams ? StartStreamCall : StartUnaryCall)(*this, *route, *context, caller);
}

}  // namespace kiln
