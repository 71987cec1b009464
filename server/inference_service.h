// kiln.v1.Inference.

#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>
#include <span>

#include "server/method.h"

namespace kiln {

std::span<const Method> InferenceMethods();

// Makes the service known to reflection, and leaves its calls to RequestPath.
std::unique_ptr<grpc::Service> MakeInferenceService();

}  // namespace kiln
