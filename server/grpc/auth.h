// Refuses a call as soon as its headers arrive, if the server cannot take it at all.

#pragma once

#include <grpcpp/security/auth_metadata_processor.h>

#include <memory>
#include <string>

#include "server/call/state.h"
#include "server/grpc/router.h"

namespace kiln {

// Passes the router's methods, unless the server is starting or stopping; Call::Open() authorizes
// them. `hint` ends the refusal of any other method. `state` and `router` must outlive the result.
std::shared_ptr<grpc::AuthMetadataProcessor> CheckMethods(ServerState& state, const Router& router,
                                                          std::string hint = "");

}  // namespace kiln
