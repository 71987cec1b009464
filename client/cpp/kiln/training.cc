#include "kiln/training.h"

#include <google/protobuf/json/json.h>

#include <random>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace kiln {

absl::StatusOr<v1::AdaGradConfig> ParseAdaGradConfig(std::string_view json) {
  v1::AdaGradConfig config;
  const absl::Status status = google::protobuf::json::JsonStringToMessage(json, &config);
  if (status.ok()) return config;
  return absl::InvalidArgumentError(absl::StrCat("it is not an AdaGradConfig: ", status.message()));
}

bool Training::Relocate(const CallOptions& options) {
  v1::GetRequest request;
  request.set_model(started_.model());
  request.set_run_id(started_.id());
  request.set_omit_sums(true);
  // A replica that is down must not hold up the search.
  const CallOptions at_once{.deadline = options.deadline};
  for (Client& other : client_.Replicas()) {
    v1::GetResponse response;
    const absl::Status status = other.Call("/kiln.v1.Training/Get", request, response, at_once);
    if (absl::IsDeadlineExceeded(status) && options.deadline) break;
    if (!status.ok()) continue;
    replica_ = std::move(other);
    return true;
  }
  return false;
}

template <typename Response, typename Request>
absl::StatusOr<Response> Training::Call(std::string_view method, Request& request,
                                        const CallOptions& options) {
  request.set_model(started_.model());
  request.set_run_id(started_.id());
  const std::string path = absl::StrCat("/kiln.v1.Training/", method);
  Response response;
  absl::Status status = replica_.Call(path, request, response, options);
  // After NOT_FOUND the call has had no effect. A load balancer may have given a new connection to
  // another replica.
  if (absl::IsNotFound(status) && Relocate(options)) {
    status = replica_.Call(path, request, response, options);
  }
  ABSL_RETURN_IF_ERROR(status);
  return response;
}

absl::StatusOr<Training> Training::Start(const Client& client, v1::StartRequest request,
                                         const CallOptions& options) {
  if (request.request_id().empty()) {
    std::random_device random;
    request.set_request_id(absl::StrCat(random(), "-", random(), "-", random()));
  }
  Training training(client, options);
  v1::StartResponse response;
  ABSL_RETURN_IF_ERROR(
      training.replica_.Call("/kiln.v1.Training/Start", request, response, options));
  training.started_ = std::move(*response.mutable_run());
  training.warnings_.assign(response.warnings().begin(), response.warnings().end());
  return training;
}

absl::StatusOr<Training> Training::Find(const Client& client, std::string_view model,
                                        std::string_view run_id, const CallOptions& options) {
  Training training(client, options);
  training.started_.set_model(model);
  training.started_.set_id(run_id);
  v1::GetRequest request;
  request.set_omit_sums(true);
  ABSL_ASSIGN_OR_RETURN(v1::GetResponse response, training.Get(std::move(request), options));
  training.started_ = std::move(*response.mutable_run());
  return training;
}

absl::StatusOr<v1::StepResponse> Training::Step(int64_t step, double learning_rate,
                                                std::vector<v1::Tensor> gradients,
                                                const CallOptions& options) {
  v1::StepRequest request;
  request.set_step(step);
  request.set_learning_rate(learning_rate);
  for (v1::Tensor& gradient : gradients) {
    *request.mutable_gradients()->add_tensors() = std::move(gradient);
  }
  return Call<v1::StepResponse>("Step", request, options);
}

absl::StatusOr<v1::StepResponse> Training::StepNorm(int64_t step, double learning_rate,
                                                    v1::StepRequest::Norm norm,
                                                    const CallOptions& options) {
  v1::StepRequest request;
  request.set_step(step);
  request.set_learning_rate(learning_rate);
  *request.mutable_norm() = std::move(norm);
  return Call<v1::StepResponse>("Step", request, options);
}

absl::StatusOr<v1::PublishResponse> Training::Publish(v1::PublishRequest request,
                                                      const CallOptions& options) {
  return Call<v1::PublishResponse>("Publish", request, options);
}

absl::StatusOr<v1::GetResponse> Training::Get(v1::GetRequest request, const CallOptions& options) {
  return Call<v1::GetResponse>("Get", request, options);
}

absl::StatusOr<v1::StopResponse> Training::Stop(const CallOptions& options) {
  v1::StopRequest request;
  return Call<v1::StopResponse>("Stop", request, options);
}

}  // namespace kiln
