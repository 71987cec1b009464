// kiln.v1.Training.

#include <utility>

#include "absl/status/status_macros.h"
#include "kiln/v1/training.pb.h"
#include "server/api/messages.h"
#include "server/api/routes.h"
#include "server/call/state.h"

namespace kiln {
namespace {

using train::Budget;

auto Train(ServerState& state, v1::StartRequest& request, const Budget& budget)
    -> absl::StatusOr<v1::StartResponse> {
  ABSL_ASSIGN_OR_RETURN(Loader * loader, state.FindLoader());
  return state.trainer.Start(*loader, request, budget);
}

auto Train(ServerState& state, v1::StepRequest& request, const Budget& budget) {
  return state.trainer.Step(request, budget);
}

auto Train(ServerState& state, const v1::PublishRequest& request, const Budget& budget) {
  return state.trainer.Publish(request, budget);
}

auto Train(ServerState& state, const v1::GetRequest& request, const Budget& budget) {
  return state.trainer.Get(request, budget);
}

auto Train(ServerState& state, const v1::StopRequest& request, const Budget& /*budget*/) {
  return state.trainer.Stop(request);
}

template <typename Message>
absl::Status DecodeTraining(const absl::Cord& body, const Limits& /*limits*/,
                            Route::Decoded decoded) {
  Message request;
  ABSL_RETURN_IF_ERROR(Parse(body, request));
  decoded.request.model = request.model();
  decoded.action = [request = std::move(request)](
                       const ActionContext& context) mutable -> absl::StatusOr<absl::Cord> {
    ABSL_ASSIGN_OR_RETURN(const auto response, Train(context.state, request, *context.budget));
    return response.SerializeAsCord();
  };
  return absl::OkStatus();
}

template <typename Message>
constexpr Route TrainingRoute(std::string_view path) {
  return {path, Role::kAdmin, Route::Runs::kOnTrainer, DecodeTraining<Message>};
}

constexpr Route kTrainingRoutes[] = {
    TrainingRoute<v1::StartRequest>("/kiln.v1.Training/Start"),
    TrainingRoute<v1::StepRequest>("/kiln.v1.Training/Step"),
    TrainingRoute<v1::PublishRequest>("/kiln.v1.Training/Publish"),
    TrainingRoute<v1::GetRequest>("/kiln.v1.Training/Get"),
    TrainingRoute<v1::StopRequest>("/kiln.v1.Training/Stop"),
};

}  // namespace

std::span<const Route> TrainingRoutes() { return kTrainingRoutes; }

}  // namespace kiln
