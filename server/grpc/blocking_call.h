// An admin's call, which may wait for the disk and so has a thread of its own.

#pragma once

#include <grpcpp/server_context.h>

#include <chrono>
#include <string_view>

#include "server/api/messages.h"
#include "server/call/state.h"

namespace kiln {

// Not thread-safe. It lives in the handler, which returns what Answer() does.
class BlockingCall {
 public:
  // `method` is a string literal.
  BlockingCall(ServerState& state, grpc::ServerContext& context, std::string_view method)
      : state_(state), open_(state.open_calls, context), call_{method} {}

  // These count the message's bytes, and cancel a caller who stalls.
  template <typename Reader, typename Message>
  bool Read(Reader& reader, Message& message) {
    open_.StartWaiting(state_.settings.read_timeout);
    const bool read = reader.Read(&message);
    open_.StopWaiting();
    if (read) call_.received_bytes += message.ByteSizeLong();
    return read;
  }

  template <typename Writer, typename Message>
  absl::Status Write(Writer& writer, const Message& message) {
    open_.StartWaiting(state_.settings.write_timeout);
    const bool written = writer.Write(message);
    open_.StopWaiting();
    call_.sent_bytes += message.ByteSizeLong();
    return written ? absl::OkStatus() : absl::CancelledError("the caller left");
  }

  // Either message is null if it was a stream.
  grpc::Status Answer(const absl::Status& status, const google::protobuf::Message* request,
                      const google::protobuf::Message* response) {
    if (request != nullptr) call_.received_bytes += request->ByteSizeLong();
    if (response != nullptr && status.ok()) call_.sent_bytes += response->ByteSizeLong();
    call_.time = std::chrono::steady_clock::now() - arrived_;
    state_.recorder.Record(call_, status);
    return ToGrpc(status);
  }

 private:
  ServerState& state_;
  OpenCalls::Call open_;
  Metrics::Call call_;
  const std::chrono::steady_clock::time_point arrived_ = std::chrono::steady_clock::now();
};

// Serves a unary call with `answer(state, request, response)`.
template <typename Request, typename Response>
grpc::Status ServeUnary(ServerState& state, grpc::ServerContext* context, std::string_view method,
                        absl::Status (*answer)(ServerState&, const Request&, Response&),
                        const Request* request, Response* response) {
  BlockingCall call(state, *context, method);
  return call.Answer(answer(state, *request, *response), request, response);
}

}  // namespace kiln
