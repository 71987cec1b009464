// Checks the calls that gRPC serves itself, health and reflection, before it reads their bodies.

#pragma once

#include <grpcpp/security/auth_metadata_processor.h>

#include <memory>

#include "server/call/state.h"
#include "server/grpc/router.h"

namespace kiln {

// For --address. It leaves the router's calls to Call::Open(), and refuses a method that is neither
// one of those nor one that it knows, so that a new one is never open by oversight. The arguments
// must outlive it.
std::shared_ptr<grpc::AuthMetadataProcessor> AuthForCalls(ServerState& state, const Router& router);

// For --health-address, which does not tell a right token from a wrong one.
std::shared_ptr<grpc::AuthMetadataProcessor> AuthForHealth(const Policy& policy);

}  // namespace kiln
