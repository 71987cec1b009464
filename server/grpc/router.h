// Serves every method that carries tensors. gRPC's typed handlers run only once a request has been
// buffered; a generic one can refuse it first.

#pragma once

#include <grpcpp/generic/callback_generic_service.h>

#include <span>
#include <vector>

#include "server/call/read_slots.h"
#include "server/call/route.h"
#include "server/call/state.h"

namespace kiln {

// Thread-safe. It must outlive the gRPC server.
class RequestPath final : public grpc::CallbackGenericService {
 public:
  explicit RequestPath(ServerState& state);

  // Only before the server starts.
  void Add(std::span<const Method> methods);

  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override;

  // What the reactors share.
  ServerState& state;
  ReadSlots slots;
  // Apart, since a stream may hold one while it has nothing to send.
  ReadSlots stream_turns;

 private:
  std::vector<Method> methods_;
};

// Each starts a reactor that deletes itself when its call is done.
grpc::ServerGenericBidiReactor* StartUnaryCall(RequestPath& path, const Method& method,
                                               grpc::CallbackServerContext& context,
                                               Admission::Ticket ticket);
grpc::ServerGenericBidiReactor* StartStreamCall(RequestPath& path, const Method& method,
                                                grpc::CallbackServerContext& context,
                                                Admission::Ticket ticket);

// The call's deadline, which may be the infinite future.
absl::Time DeadlineOf(const grpc::CallbackServerContext& context);

}  // namespace kiln
