// A gRPC method that carries tensors. Each service translates; RequestPath does the rest.

#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <string_view>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "core/runtime/job.h"

namespace kiln {

struct ServerState;

struct Method {
  // As on the wire: "/kiln.v1.Inference/Execute".
  std::string_view path;
  // Whether a call carries many requests, each answered in order and with a status of its own.
  bool streams = false;
  // Fills in as much of `request` as it can, even if it fails.
  absl::Status (*decode)(grpc::ByteBuffer& body, const Limits& limits, Request& request) = nullptr;
  // Unless the method streams, it is given only responses that succeeded.
  grpc::ByteBuffer (*encode)(const Request& request, const Response& response) = nullptr;
  // In place of those two, for a unary method that runs no plan. It empties `body`, gives the job
  // its status, fills `reply` if that is OK, and calls `done` on any thread.
  void (*serve)(ServerState& state, grpc::ByteBuffer& body, Job& job, grpc::ByteBuffer& reply,
                absl::AnyInvocable<void() &&> done) = nullptr;

  // As in the metrics: "Execute".
  std::string_view name() const { return path.substr(path.rfind('/') + 1); }
};

}  // namespace kiln
