// kiln.v1.Models.

#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>

#include "server/call/state.h"

namespace kiln {

std::unique_ptr<grpc::Service> MakeModelsService(ServerState& state);

}  // namespace kiln
