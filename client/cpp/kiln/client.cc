#include "kiln/client.h"

#include <iterator>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "google/protobuf/wrappers.pb.h"
#include "kiln/connection.h"
#include "kiln/v1/inference.pb.h"

namespace kiln {
namespace {

// These have the wire format of grpc.health.v1's messages. Generating those here would clash with
// the copy that many programs link already.
using HealthRequest = google::protobuf::StringValue;
using HealthResponse = google::protobuf::Int32Value;
constexpr int kServing = 1;

// Puts an op's own message in the field of v1::Op that has its type.
absl::Status SetOp(const google::protobuf::Message& message, v1::Op& op) {
  const google::protobuf::Descriptor* kinds = v1::Op::descriptor();
  if (message.GetDescriptor() == kinds) {
    static_cast<google::protobuf::Message&>(op).CopyFrom(message);
    return absl::OkStatus();
  }
  for (int i = 0; i < kinds->field_count(); ++i) {
    if (kinds->field(i)->message_type() != message.GetDescriptor()) continue;
    v1::Op::GetReflection()->MutableMessage(&op, kinds->field(i))->CopyFrom(message);
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(message.GetTypeName(), " is not an op"));
}

template <typename Request>
Request MakeRequest(std::vector<v1::Tensor> inputs, const CallOptions& options) {
  Request request;
  request.set_id(options.id);
  for (v1::Tensor& input : inputs) *request.add_inputs() = std::move(input);
  request.mutable_outputs()->Assign(options.outputs.begin(), options.outputs.end());
  return request;
}

template <typename Response>
CallResult ToResult(Response response) {
  return {.outputs = {std::make_move_iterator(response.mutable_outputs()->begin()),
                      std::make_move_iterator(response.mutable_outputs()->end())},
          .warnings = {response.warnings().begin(), response.warnings().end()},
          .id = response.id(),
          .version = response.version()};
}

}  // namespace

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
  auto request = MakeRequest<v1::ExecuteRequest>(std::move(inputs), options);
  ABSL_RETURN_IF_ERROR(SetOp(op, *request.mutable_op()));
  if (options.weights) {
    request.mutable_weights()->set_model(options.weights->model);
    request.mutable_weights()->set_path(options.weights->path);
    if (options.version) request.mutable_weights()->set_version(*options.version);
  } else if (options.version) {
    return absl::InvalidArgumentError("a version was given, but no hosted weights");
  }
  v1::ExecuteResponse response;
  ABSL_RETURN_IF_ERROR(connection_->Call("/kiln.v1.Inference/Execute", request, response, options));
  return ToResult(std::move(response));
}

absl::StatusOr<CallResult> Client::Infer(std::string_view model, std::vector<v1::Tensor> inputs,
                                         const CallOptions& options) const {
  if (options.weights) {
    return absl::InvalidArgumentError("a model has its own weights; only Execute takes others");
  }
  auto request = MakeRequest<v1::InferRequest>(std::move(inputs), options);
  request.set_model(model);
  if (options.version) request.set_version(*options.version);
  v1::InferResponse response;
  ABSL_RETURN_IF_ERROR(connection_->Call("/kiln.v1.Inference/Infer", request, response, options));
  return ToResult(std::move(response));
}

absl::StatusOr<std::vector<v1::ModelSummary>> Client::List(const CallOptions& options) const {
  v1::ListResponse response;
  ABSL_RETURN_IF_ERROR(
      connection_->Call("/kiln.v1.Models/List", v1::ListRequest(), response, options));
  return std::vector<v1::ModelSummary>(response.models().begin(), response.models().end());
}

absl::StatusOr<v1::DescribeResponse> Client::Describe(std::string_view model,
                                                      const CallOptions& options) const {
  v1::DescribeRequest request;
  request.set_model(model);
  if (options.version) request.set_version(*options.version);
  v1::DescribeResponse response;
  ABSL_RETURN_IF_ERROR(connection_->Call("/kiln.v1.Models/Describe", request, response, options));
  return response;
}

absl::StatusOr<std::vector<v1::ModelSummary>> Client::Load(std::string_view model,
                                                           const std::optional<v1::Pin>& pin,
                                                           const CallOptions& options) const {
  v1::LoadRequest request;
  request.set_model(model);
  if (pin) *request.mutable_pin() = *pin;
  v1::LoadResponse response;
  ABSL_RETURN_IF_ERROR(connection_->Call("/kiln.v1.Models/Load", request, response, options));
  return std::vector<v1::ModelSummary>(response.models().begin(), response.models().end());
}

absl::Status Client::Unload(std::string_view model, const CallOptions& options) const {
  v1::UnloadRequest request;
  request.set_model(model);
  v1::UnloadResponse response;
  return connection_->Call("/kiln.v1.Models/Unload", request, response, options);
}

absl::Status Client::Health(const CallOptions& options) const {
  constexpr absl::Duration kPollInterval = absl::Milliseconds(50);
  CallOptions attempt = options;
  attempt.deadline = connection_->Deadline(options);
  while (true) {
    HealthResponse response;
    ABSL_RETURN_IF_ERROR(
        connection_->Call("/grpc.health.v1.Health/Check", HealthRequest(), response, attempt));
    if (response.value() == kServing) return absl::OkStatus();
    if (!options.wait_for_ready || absl::Now() + kPollInterval >= *attempt.deadline) {
      return absl::UnavailableError("the server is up, but not ready");
    }
    absl::SleepFor(kPollInterval);
  }
}

}  // namespace kiln
