#include "kiln/client.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "kiln/internal/backoff.h"
#include "kiln/internal/connection.h"
#include "kiln/internal/requests.h"

namespace kiln {
namespace {

using client_internal::Connection;

absl::StatusOr<CallResult> Run(const Connection& connection,
                               const client_internal::Request& request,
                               const CallOptions& options) {
  if (!request.ok()) return request.status();
  v1::InferResponse response;
  ABSL_RETURN_IF_ERROR(connection.Call(client_internal::MethodOf(*request),
                                       client_internal::BodyOf(*request), response, options));
  return client_internal::ToResult(std::move(response));
}

// Makes the call `name` of kiln.v1.Models on the pinned replica.
absl::Status Manage(const Connection& connection, std::string_view name,
                    const google::protobuf::Message& request, google::protobuf::Message& response,
                    const CallOptions& options) {
  const CallOptions timed = connection.WithDeadline(options);
  return connection.Pinned(timed)->Call(absl::StrCat("/kiln.v1.Models/", name), request, response,
                                        timed);
}

}  // namespace

std::optional<absl::Duration> RetryDelay(const absl::Status& status) {
  return client_internal::RetryDelayOf(status);
}

absl::StatusOr<v1::Tensor> CallResult::Output(std::string_view name) const {
  std::string names;
  for (const v1::Tensor& output : outputs) {
    if (output.name() == name) return output;
    absl::StrAppend(&names, names.empty() ? "" : ", ", output.name());
  }
  return absl::NotFoundError(absl::StrCat("no output is called ", name, "; there are: ", names));
}

absl::StatusOr<Client> Client::Create(std::string_view address, const ClientOptions& options) {
  ABSL_ASSIGN_OR_RETURN(auto connection, Connection::Create(address, options));
  return Client(std::move(connection));
}

absl::StatusOr<CallResult> Client::Execute(const google::protobuf::Message& op,
                                           std::vector<v1::Tensor> inputs,
                                           const CallOptions& options) const {
  return Run(*connection_, client_internal::ExecuteRequest(op, std::move(inputs), options),
             options);
}

absl::StatusOr<CallResult> Client::Infer(std::string_view model, std::vector<v1::Tensor> inputs,
                                         const CallOptions& options) const {
  return Run(*connection_, client_internal::InferRequest(model, std::move(inputs), options),
             options);
}

absl::StatusOr<std::vector<v1::ModelSummary>> Client::List(const CallOptions& options) const {
  v1::ListResponse response;
  ABSL_RETURN_IF_ERROR(Manage(*connection_, "List", v1::ListRequest(), response, options));
  return std::vector<v1::ModelSummary>(response.models().begin(), response.models().end());
}

absl::StatusOr<v1::DescribeResponse> Client::Describe(std::string_view model,
                                                      const CallOptions& options) const {
  v1::DescribeRequest request;
  request.set_model(model);
  if (options.version) request.set_version(*options.version);
  request.set_plan(options.plan);
  v1::DescribeResponse response;
  ABSL_RETURN_IF_ERROR(Manage(*connection_, "Describe", request, response, options));
  return response;
}

absl::StatusOr<std::vector<v1::ModelSummary>> Client::Load(std::string_view model,
                                                           const std::optional<v1::Pin>& pin,
                                                           const CallOptions& options) const {
  v1::LoadRequest request;
  request.set_model(model);
  if (pin) *request.mutable_pin() = *pin;
  v1::LoadResponse response;
  ABSL_RETURN_IF_ERROR(Manage(*connection_, "Load", request, response, options));
  return std::vector<v1::ModelSummary>(response.models().begin(), response.models().end());
}

absl::Status Client::Unload(std::string_view model, const CallOptions& options) const {
  v1::UnloadRequest request;
  request.set_model(model);
  v1::UnloadResponse response;
  return Manage(*connection_, "Unload", request, response, options);
}

absl::Status Client::Health(const CallOptions& options) const {
  using client_internal::kPollInterval;
  const CallOptions attempt = connection_->WithDeadline(options);
  while (true) {
    ABSL_ASSIGN_OR_RETURN(const bool ready, connection_->CheckHealth(attempt));
    if (ready) return absl::OkStatus();
    if (!options.wait_for_ready || absl::Now() + kPollInterval >= *attempt.deadline) {
      return absl::UnavailableError("the server is up, but not ready");
    }
    absl::SleepFor(kPollInterval);
  }
}

Client Client::Pinned(const CallOptions& options) const {
  return Client(connection_->Pinned(options));
}

std::vector<Client> Client::Replicas() const {
  std::vector<Client> clients;
  for (Connection::Handle& replica : connection_->Replicas()) {
    clients.push_back(Client(std::move(replica)));
  }
  return clients;
}

absl::Status Client::Call(const std::string& method, const google::protobuf::Message& request,
                          google::protobuf::Message& response, const CallOptions& options) const {
  return connection_->Call(method, request, response, options);
}

}  // namespace kiln
