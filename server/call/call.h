// One request's way from its bytes to those of its response, for calls and streams alike.

#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <chrono>
#include <cstddef>

#include "absl/functional/any_invocable.h"
#include "server/call/route.h"
#include "server/call/state.h"

namespace kiln {

// Not thread-safe. It must stay where it is until gRPC has sent `reply`.
class Exchange {
 public:
  // The clock of the request's total time starts here.
  Exchange(const Method& method, ServerState& state) : method_(method), state_(state) {}

  // Decodes `body` and empties it. Returns whether the request can be run; if not, it is answered.
  bool Decode(grpc::ByteBuffer& body);
  // Answers a decoded request, then calls `done` on this thread or a worker. The job needs a
  // ticket.
  void Run(absl::AnyInvocable<void() &&> done);
  // Answers with `status` instead.
  void Refuse(absl::Status status);

  const absl::Status& status() const { return job.response.status; }

  Job job;
  // Once answered. It is empty if the request failed, unless the method streams.
  grpc::ByteBuffer reply;

 private:
  void Answer();

  const Method& method_;
  ServerState& state_;
  const std::chrono::steady_clock::time_point arrived_ = std::chrono::steady_clock::now();
  size_t received_bytes_ = 0;
  // Kept for a method that serves itself.
  grpc::ByteBuffer body_;
};

}  // namespace kiln
