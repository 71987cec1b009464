// kiln.v1.Inference.

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/errors/refusal.h"
#include "kiln/v1/inference.pb.h"
#include "server/api/messages.h"
#include "server/api/routes.h"

namespace kiln {
namespace {

// The fields that ExecuteRequest and InferRequest share.
template <typename Message>
absl::Status TakeTensors(Message& message, Request& request) {
  request.id = std::move(*message.mutable_id());
  request.outputs.assign(message.outputs().begin(), message.outputs().end());
  request.inputs.reserve(message.inputs_size());
  for (v1::Tensor& tensor : *message.mutable_inputs()) {
    const std::optional<DType> dtype = DTypeFromNumber(tensor.dtype());
    if (!dtype) {
      return absl::InvalidArgumentError(absl::StrCat("tensor ", Quoted(tensor.name()),
                                                     ": its dtype, ", tensor.dtype(),
                                                     ", is not a type that this server knows"));
    }
    request.inputs.push_back({std::move(*tensor.mutable_name()),
                              {*dtype, {tensor.shape().begin(), tensor.shape().end()}},
                              tensor.data()});
  }
  return absl::OkStatus();
}

absl::Status Take(v1::ExecuteRequest& message, Request& request) {
  request.op = message.op();
  if (message.has_weights()) {
    request.model = message.weights().model();
    request.path = message.weights().path();
    if (message.weights().has_version()) request.version = message.weights().version();
  }
  return TakeTensors(message, request);
}

absl::Status Take(v1::InferRequest& message, Request& request) {
  request.model = message.model();
  if (message.has_version()) request.version = message.version();
  return TakeTensors(message, request);
}

absl::Status Take(v1::StreamRequest& message, Request& request) {
  if (message.has_execute()) return Take(*message.mutable_execute(), request);
  if (message.has_infer()) return Take(*message.mutable_infer(), request);
  return absl::InvalidArgumentError("the request has neither execute nor infer");
}

// For ExecuteResponse and InferResponse alike.
template <typename Message>
void Fill(const Request& request, const Response& response, Message& message) {
  message.set_id(request.id);
  if (!response.status.ok()) return;
  if (response.model != nullptr) message.set_version(response.model->version);
  for (const auto& [name, tensor] : response.outputs) {
    v1::Tensor& output = *message.add_outputs();
    output.set_name(name);
    output.set_dtype(static_cast<v1::DataType>(tensor.dtype()));
    output.mutable_shape()->Assign(tensor.shape().begin(), tensor.shape().end());
    output.set_data(AsCord(tensor));
  }
  for (const Warning& warning : response.warnings) message.add_warnings(warning.message);
}

void Fill(const Request& request, const Response& response, v1::StreamResponse& message) {
  message.set_code(response.status.raw_code());
  message.set_message(response.status.message());
  if (IsOverload(response.status)) message.set_retry_after_ms(kRetryAfterMs);
  if (request.op) {
    Fill(request, response, *message.mutable_execute());
  } else if (request.model) {
    Fill(request, response, *message.mutable_infer());
  }
}

template <typename Message>
absl::Status Decode(const absl::Cord& body, const Limits& /*limits*/, Route::Decoded decoded) {
  StackMessage<Message> message;
  ABSL_RETURN_IF_ERROR(Parse(body, *message));
  return Take(*message, decoded.request);
}

template <typename Message>
absl::Cord Encode(const Request& request, const Response& response) {
  StackMessage<Message> message;
  Fill(request, response, *message);
  return message->SerializeAsCord();
}

constexpr Route kInferenceRoutes[] = {
    {"/kiln.v1.Inference/Execute", Role::kCaller, Route::Runs::kOnEngine,
     Decode<v1::ExecuteRequest>, Encode<v1::ExecuteResponse>},
    {"/kiln.v1.Inference/Infer", Role::kCaller, Route::Runs::kOnEngine, Decode<v1::InferRequest>,
     Encode<v1::InferResponse>},
    {"/kiln.v1.Inference/Stream", Role::kCaller, Route::Runs::kOnEngine, Decode<v1::StreamRequest>,
     Encode<v1::StreamResponse>, Route::Messages::kStream},
};

}  // namespace

std::span<const Route> InferenceRoutes() { return kInferenceRoutes; }

}  // namespace kiln
