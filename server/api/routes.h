// The routes of each service.

#pragma once

#include <span>

#include "server/call/http_route.h"
#include "server/call/route.h"

namespace kiln {

// kiln.v1.Inference; kiln.v1.Text and kiln.v1.Image; kiln.v1.Models; and kiln.v1.Training.
std::span<const Route> InferenceRoutes();
std::span<const Route> TaskRoutes();
std::span<const Route> ModelsRoutes();
std::span<const Route> TrainingRoutes();

// inference.GRPCInferenceService.
std::span<const Route> OpenInferenceRoutes();

// gRPC's own protocols.
std::span<const Route> HealthRoutes();
std::span<const Route> ReflectionRoutes();

// All of the above.
std::span<const Route> AllRoutes();

// The APIs that are served over HTTP.
std::span<const HttpRoute> TeiRoutes();
std::span<const HttpRoute> OpenAiRoutes();
std::span<const HttpRoute> OpenInferenceRestRoutes();
std::span<const HttpRoute> CohereRoutes();
std::span<const HttpRoute> HuggingFaceRoutes();
std::span<const HttpRoute> OpenApiRoutes();

// All of those.
std::span<const HttpRoute> AllHttpRoutes();

}  // namespace kiln
