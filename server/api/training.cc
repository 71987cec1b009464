#include "server/api/training.h"

#include <array>
#include <utility>

#include "absl/status/status_macros.h"
#include "kiln/v1/training.pb.h"
#include "server/api/messages.h"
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
void ServeTraining(ServerState& state, grpc::ByteBuffer& body, Job& job, grpc::ByteBuffer& reply,
                   absl::AnyInvocable<void() &&> done) {
  const size_t received_bytes = body.Length();
  Message request;
  job.response.status = Parse(body, request);
  body.Clear();
  if (!job.response.status.ok()) return std::move(done)();
  job.request.model = request.model();
  auto call = [&state, &reply, request = std::move(request)](const Budget& budget) mutable {
    const auto response = Train(state, request, budget);
    if (response.ok()) reply = Serialize(*response);
    return response.status();
  };
  state.trainer.Submit(job, received_bytes, std::move(call), std::move(done));
}

constexpr std::array<Method, 5> kTrainingMethods = {{
    {.path = "/kiln.v1.Training/Start", .serve = ServeTraining<v1::StartRequest>},
    {.path = "/kiln.v1.Training/Step", .serve = ServeTraining<v1::StepRequest>},
    {.path = "/kiln.v1.Training/Publish", .serve = ServeTraining<v1::PublishRequest>},
    {.path = "/kiln.v1.Training/Get", .serve = ServeTraining<v1::GetRequest>},
    {.path = "/kiln.v1.Training/Stop", .serve = ServeTraining<v1::StopRequest>},
}};

}  // namespace

std::span<const Method> TrainingMethods() { return kTrainingMethods; }

}  // namespace kiln
