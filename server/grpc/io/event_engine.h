// Has gRPC run its callbacks and its sockets on an EventLoop.
//
// gRPC's own EventEngine wakes another thread for each step of a call, and has one more thread wake
// for each packet. For a small call that costs a third of the server's CPU time.

#pragma once

#include <grpcpp/server_builder.h>

#include "absl/status/status.h"
#include "server/grpc/io/socket_endpoint.h"

namespace kiln {

// Call it once, before any other use of gRPC. The loop lasts as long as the process.
absl::Status RunGrpcOnEventLoop(int cpus);

// Has `before_read` called for each read of the server that `builder` makes.
void CallBeforeReads(grpc::ServerBuilder& builder, BeforeRead before_read);

}  // namespace kiln
