// grpc.health.v1.Health.

#include <optional>

#include "core/errors/quote.h"
#include "health/health.pb.h"
#include "server/api/messages.h"
#include "server/api/routes.h"
#include "server/call/state.h"

namespace kiln {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

// Anyone may call, so no more is parsed than a service's name needs.
constexpr int kMaxHealthBytes = 4 << 10;

absl::Status WatchHealth(const ActionContext& context, const HealthCheckRequest& request,
                         HealthCheckResponse& response) {
  if (request.service().empty() && !context.state.readiness.ready()) {
    response.set_status(HealthCheckResponse::NOT_SERVING);
  } else if (request.service().empty() || request.service() == "liveness") {
    response.set_status(HealthCheckResponse::SERVING);
  } else {
    response.set_status(HealthCheckResponse::SERVICE_UNKNOWN);
  }
  return absl::OkStatus();
}

absl::Status CheckHealth(const ActionContext& context, const HealthCheckRequest& request,
                         HealthCheckResponse& response) {
  ABSL_RETURN_IF_ERROR(WatchHealth(context, request, response));
  if (response.status() != HealthCheckResponse::SERVICE_UNKNOWN) return absl::OkStatus();
  return absl::NotFoundError("there is no service " + Quoted(request.service()) +
                             R"(; ask for "", which is readiness, or for "liveness")");
}

constexpr Route kHealthRoutes[] = {
    {.path = "/grpc.health.v1.Health/Check",
     .role = Role::kAnyone,
     .runs = Route::Runs::kAtOnce,
     .decode = DecodeFor<CheckHealth, kMaxHealthBytes>,
     .records_success = false},
    {.path = "/grpc.health.v1.Health/Watch",
     .role = Role::kAnyone,
     .runs = Route::Runs::kAtOnce,
     .decode = DecodeFor<WatchHealth, kMaxHealthBytes>,
     .messages = Route::Messages::kWatch,
     .records_success = false},
};

}  // namespace

std::span<const Route> HealthRoutes() { return kHealthRoutes; }

}  // namespace kiln
