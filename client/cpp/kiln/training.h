// Tunes a hosted model with AdaGrad. kiln/v1/training.proto says what each call does, and all need
// the server's admin token.
//
//   v1::StartRequest request;
//   request.set_model("encoder");
//   ABSL_ASSIGN_OR_RETURN(Training run, Training::Start(client, request));
//   ABSL_RETURN_IF_ERROR(run.Step(run.started().step() + 1, 0.01, gradients).status());
//   ABSL_RETURN_IF_ERROR(run.Publish().status());

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kiln/client.h"
#include "kiln/v1/training.pb.h"

namespace kiln {

// The JSON of Burn's AdaGradConfig.
absl::StatusOr<v1::AdaGradConfig> ParseAdaGradConfig(std::string_view json);

// One run, whose calls go to the replica that has it. Not thread-safe. A call whose answer is lost
// may be made again as it was. The run outlives this object, until Stop().
class Training {
 public:
  static absl::StatusOr<Training> Start(const Client& client, v1::StartRequest request,
                                        const CallOptions& options = {});

  // The run that a model has already, on whichever replica; with a `run_id`, only that run.
  static absl::StatusOr<Training> Find(const Client& client, std::string_view model,
                                       std::string_view run_id = "",
                                       const CallOptions& options = {});

  // The run as it was when it was started or found, and what Start() warned of.
  const v1::TrainingRun& started() const { return started_; }
  const std::vector<std::string>& warnings() const { return warnings_; }

  // Each gradient is named by its parameter's path.
  absl::StatusOr<v1::StepResponse> Step(int64_t step, double learning_rate,
                                        std::vector<v1::Tensor> gradients,
                                        const CallOptions& options = {});
  absl::StatusOr<v1::StepResponse> StepNorm(int64_t step, double learning_rate,
                                            v1::StepRequest::Norm norm,
                                            const CallOptions& options = {});

  // These fill in the request's model and run.
  absl::StatusOr<v1::PublishResponse> Publish(v1::PublishRequest request = {},
                                              const CallOptions& options = {});
  absl::StatusOr<v1::GetResponse> Get(v1::GetRequest request = {}, const CallOptions& options = {});

  absl::StatusOr<v1::StopResponse> Stop(const CallOptions& options = {});

 private:
  Training(const Client& client, const CallOptions& options)
      : client_(client), replica_(client.Pinned(options)) {}

  template <typename Response, typename Request>
  absl::StatusOr<Response> Call(std::string_view method, Request& request,
                                const CallOptions& options);
  // Asks the other replicas for the run, and moves to the one that has it.
  bool Relocate(const CallOptions& options);

  Client client_;
  Client replica_;
  v1::TrainingRun started_;
  std::vector<std::string> warnings_;
};

}  // namespace kiln
