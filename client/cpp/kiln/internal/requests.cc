#include "kiln/internal/requests.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kiln/internal/connection.h"

namespace kiln::client_internal {
namespace {

// Puts an op's own message in the field of v1::Op that has its type.
absl::Status SetOp(const google::protobuf::Message& message, v1::Op& op) {
  const google::protobuf::Descriptor* kinds = v1::Op::descriptor();
  if (message.GetDescriptor() == kinds) {
    static_cast<google::protobuf::Message&>(op).CopyFrom(message);
    return absl::OkStatus();
  }
  std::vector<std::string_view> names;
  for (int i = 0; i < kinds->field_count(); ++i) {
    if (kinds->field(i)->message_type() != message.GetDescriptor()) continue;
    v1::Op::GetReflection()->MutableMessage(&op, kinds->field(i))->CopyFrom(message);
    names.push_back(kinds->field(i)->name());
  }
  if (names.size() == 1) return absl::OkStatus();
  if (names.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(message.GetTypeName(), " is not an op"));
  }
  return absl::InvalidArgumentError(absl::StrCat(message.GetTypeName(), " could be ",
                                                 absl::StrJoin(names, " or "),
                                                 "; put it in that field of a kiln.v1.Op"));
}

template <typename Body>
void Fill(std::vector<v1::Tensor> inputs, const CallOptions& options, Body& body) {
  body.set_id(options.id);
  for (v1::Tensor& input : inputs) *body.add_inputs() = std::move(input);
  body.mutable_outputs()->Assign(options.outputs.begin(), options.outputs.end());
}

}  // namespace

Request ExecuteRequest(const google::protobuf::Message& op, std::vector<v1::Tensor> inputs,
                       const CallOptions& options) {
  v1::StreamRequest request;
  v1::ExecuteRequest& body = *request.mutable_execute();
  Fill(std::move(inputs), options, body);
  ABSL_RETURN_IF_ERROR(SetOp(op, *body.mutable_op()));
  if (options.weights) {
    body.mutable_weights()->set_model(options.weights->model);
    body.mutable_weights()->set_path(options.weights->path);
    if (options.version) body.mutable_weights()->set_version(*options.version);
  } else if (options.version) {
    return absl::InvalidArgumentError("a version was given, but no hosted weights");
  }
  ABSL_RETURN_IF_ERROR(CheckSize(request));
  return request;
}

Request InferRequest(std::string_view model, std::vector<v1::Tensor> inputs,
                     const CallOptions& options) {
  if (options.weights) {
    return absl::InvalidArgumentError("a model has its own weights; only Execute takes others");
  }
  v1::StreamRequest request;
  v1::InferRequest& body = *request.mutable_infer();
  Fill(std::move(inputs), options, body);
  body.set_model(model);
  if (options.version) body.set_version(*options.version);
  ABSL_RETURN_IF_ERROR(CheckSize(request));
  return request;
}

const char* MethodOf(const v1::StreamRequest& request) {
  return request.has_execute() ? "/kiln.v1.Inference/Execute" : "/kiln.v1.Inference/Infer";
}

const google::protobuf::Message& BodyOf(const v1::StreamRequest& request) {
  if (request.has_execute()) return request.execute();
  return request.infer();
}

}  // namespace kiln::client_internal
