// inference.GRPCInferenceService, less the methods of infer.h, which it leaves to RequestPath.

#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>

#include "server/call/state.h"

namespace kiln {

std::unique_ptr<grpc::Service> MakeOpenInferenceService(ServerState& state);

}  // namespace kiln
