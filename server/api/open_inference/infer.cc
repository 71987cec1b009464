#include "server/api/open_inference/infer.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/errors/quote.h"
#include "core/store/directory.h"
#include "inference/open_inference.pb.h"
#include "server/api/messages.h"
#include "server/api/open_inference/contents.h"
#include "server/api/open_inference/fields.h"

namespace kiln {
namespace {

using inference::ModelInferRequest;
using inference::ModelInferResponse;

template <typename Parameters>
absl::Status CheckTensorParameters(const Parameters& parameters) {
  for (const char* name : {"shared_memory_region", "classification"}) {
    if (parameters.contains(name)) return RefuseParameter(name);
  }
  return absl::OkStatus();
}

// `raw` is null if the request has typed contents, which may grow to at most `room` bytes in all.
absl::Status TakeInput(const ModelInferRequest::InferInputTensor& tensor, const absl::Cord& typed,
                       const absl::Cord* raw, size_t& room, Request& request) {
  ABSL_RETURN_IF_ERROR(CheckTensorParameters(tensor.parameters()));
  ABSL_ASSIGN_OR_RETURN(const DType dtype, ParseDatatype(tensor.datatype()));
  Request::Input& input = request.inputs.emplace_back(
      tensor.name(), TensorSpec{dtype, {tensor.shape().begin(), tensor.shape().end()}});
  if (raw != nullptr) {
    input.data = *raw;
    if (typed.empty()) return absl::OkStatus();
    return absl::InvalidArgumentError("it has contents, but the request has raw_input_contents");
  }
  ABSL_ASSIGN_OR_RETURN(const size_t bytes, TakeRoom(input.spec, room));
  ABSL_ASSIGN_OR_RETURN(input.data, RawContents(typed, dtype, bytes));
  return absl::OkStatus();
}

// Outputs are always raw, as Triton's are: its clients can decode nothing else.
absl::Cord EncodeResponse(const Request& request, const Response& response,
                          ModelInferResponse message = {}) {
  message.set_id(request.id);
  if (!response.status.ok()) return message.SerializeAsCord();
  message.set_model_name(response.model->name);
  message.set_model_version(absl::StrCat(response.model->version));
  if (!response.warnings.empty()) {
    (*message.mutable_parameters())["warnings"].set_string_param(JoinWarnings(response));
  }
  for (const auto& [name, tensor] : response.outputs) {
    ModelInferResponse::InferOutputTensor& output = *message.add_outputs();
    output.set_name(name);
    output.set_datatype(Name(tensor.dtype()));
    output.mutable_shape()->Assign(tensor.shape().begin(), tensor.shape().end());
  }
  absl::Cord bytes = message.SerializeAsCord();
  for (const auto& [name, tensor] : response.outputs) {
    AppendField(ModelInferResponse::kRawOutputContentsFieldNumber, AsCord(tensor), bytes);
  }
  return bytes;
}

}  // namespace

absl::Status DecodeModelInfer(const absl::Cord& body, const Limits& limits,
                              Route::Decoded decoded) {
  Request& request = decoded.request;
  // Protobuf would copy repeated bytes, so the fields that hold data are parsed separately.
  std::vector<absl::Cord> tensors;
  std::vector<absl::Cord> raw;
  size_t description_left = kMaxDescriptionBytes;
  ModelInferRequest message;
  google::protobuf::io::CordInputStream reader(&body);
  ABSL_RETURN_IF_ERROR(ParseApart(reader, message,
                                  {{ModelInferRequest::kInputsFieldNumber, tensors},
                                   {ModelInferRequest::kRawInputContentsFieldNumber, raw}},
                                  description_left));
  request.id = message.id();
  request.model = message.model_name();
  ABSL_ASSIGN_OR_RETURN(request.version, ParseOptionalVersion(message.model_version()));
  for (const auto& output : message.outputs()) {
    ABSL_RETURN_IF_ERROR(
        About("output " + Quoted(output.name()), CheckTensorParameters(output.parameters())));
    request.outputs.push_back(output.name());
  }
  if (!raw.empty() && raw.size() != tensors.size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the request has ", tensors.size(), " inputs, but ", raw.size(), " raw_input_contents"));
  }
  size_t room = limits.request_bytes;
  for (size_t i = 0; i < tensors.size(); ++i) {
    ModelInferRequest::InferInputTensor tensor;
    std::vector<absl::Cord> parts;
    google::protobuf::io::CordInputStream stream(&tensors[i]);
    ABSL_RETURN_IF_ERROR(
        ParseApart(stream, tensor, {{tensor.kContentsFieldNumber, parts}}, description_left));
    absl::Cord typed;
    for (const absl::Cord& part : parts) typed.Append(part);
    if (const absl::Status status =
            TakeInput(tensor, typed, raw.empty() ? nullptr : &raw[i], room, request);
        !status.ok()) {
      return About("tensor " + Quoted(tensor.name()), status);
    }
  }
  return absl::OkStatus();
}

absl::Cord EncodeModelInfer(const Request& request, const Response& response) {
  return EncodeResponse(request, response);
}

absl::Cord EncodeModelStreamInfer(const Request& request, const Response& response) {
  inference::ModelStreamInferResponse message;
  message.set_error_message(response.status.message());
  absl::Cord bytes = message.SerializeAsCord();
  // Each request has one response, and Triton's clients wait to be told that it was the last.
  ModelInferResponse last;
  (*last.mutable_parameters())["triton_final_response"].set_bool_param(true);
  AppendField(message.kInferResponseFieldNumber, EncodeResponse(request, response, std::move(last)),
              bytes);
  return bytes;
}

absl::StatusOr<DType> ParseDatatype(std::string_view name) {
  for (int number = 1; const std::optional<DType> dtype = DTypeFromNumber(number); ++number) {
    if (Name(*dtype) == name) return *dtype;
  }
  return absl::InvalidArgumentError(absl::StrCat("Kiln has no datatype ", Quoted(name)));
}

absl::Status RefuseParameter(std::string_view name) {
  return absl::UnimplementedError(absl::StrCat("Kiln does not take the parameter ", name));
}

absl::StatusOr<size_t> TakeRoom(const TensorSpec& spec, size_t& room) {
  ABSL_ASSIGN_OR_RETURN(const size_t bytes, spec.CheckedBytes());
  if (bytes > room) {
    return absl::ResourceExhaustedError(
        absl::StrCat(spec, " takes ", bytes, " bytes, but --max-request-bytes leaves ", room));
  }
  room -= bytes;
  return bytes;
}

std::string JoinWarnings(const Response& response) {
  return absl::StrJoin(response.warnings, "\n",
                       [](std::string* text, const Warning& warning) { *text += warning.message; });
}

absl::StatusOr<std::optional<int64_t>> ParseOptionalVersion(std::string_view text) {
  const std::optional<int64_t> version = ParseVersion(text);
  if (version || text.empty()) return version;
  return absl::InvalidArgumentError(
      absl::StrCat("a version is a positive integer, not ", Quoted(text)));
}

}  // namespace kiln
