// Authorizes the calls that gRPC serves itself (health and reflection) before their bodies are
// read.

#pragma once

#include <grpcpp/security/auth_metadata_processor.h>

#include <memory>

#include "server/call/state.h"
#include "server/grpc/router.h"

namespace kiln {

// For --address. Passes the router's methods, which Call::Open() authorizes. Refuses any other
// method except health and reflection, so that a new method is never left open by accident. The
// arguments must outlive the result.
std::shared_ptr<grpc::AuthMetadataProcessor> AuthForCalls(ServerState& state, const Router& router);

// For --health-address. It ignores tokens, so that nobody can use that address to test one.
std::shared_ptr<grpc::AuthMetadataProcessor> AuthForHealth(const Policy& policy);

}  // namespace kiln
