// A unary call that carries no tensors and never blocks. It takes its request as bytes, since
// gRPC's own parsing has no bound, and a body of unknown fields grows many times over in it.

#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include <chrono>
#include <string_view>

#include "server/api/messages.h"
#include "server/call/state.h"

namespace kiln {

// `Service` under each of gRPC's generated With... templates.
template <typename Service, template <typename> typename... Layers>
struct Layered {
  using Type = Service;
};
template <typename Service, template <typename> typename First,
          template <typename> typename... Rest>
struct Layered<Service, First, Rest...> : Layered<First<Service>, Rest...> {};

// Serves a raw callback method with `answer(state, request, response)`. `method` is a string
// literal.
template <typename Request, typename Response>
grpc::ServerUnaryReactor* ServeQuickly(ServerState& state, grpc::CallbackServerContext* context,
                                       std::string_view method,
                                       absl::Status (*answer)(ServerState&, const Request&,
                                                              Response&),
                                       grpc::ByteBuffer body, grpc::ByteBuffer* reply) {
  const auto arrived = std::chrono::steady_clock::now();
  const size_t received = body.Length();
  Request request;
  Response response;
  absl::Status status = Parse(body, request);
  if (status.ok()) status = answer(state, request, response);
  if (status.ok()) *reply = Serialize(response);
  state.recorder.Record(
      {method, std::chrono::steady_clock::now() - arrived, received, reply->Length()}, status);
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  reactor->Finish(ToGrpc(status));
  return reactor;
}

}  // namespace kiln
