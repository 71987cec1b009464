// kiln.v1.Inference.

#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>
#include <span>

#include "server/call/route.h"

namespace kiln {

std::span<const Method> InferenceMethods();

// Makes a service known to reflection, and leaves its calls to RequestPath. `prefix` is a string
// literal such as "/kiln.v1.Inference/".
std::unique_ptr<grpc::Service> MakeListedService(const char* prefix);

}  // namespace kiln
