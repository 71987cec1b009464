#include "kiln/client.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/channel_arguments.h>

#include <algorithm>
#include <iterator>
#include <limits>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "google/protobuf/wrappers.pb.h"
#include "kiln/v1/inference.grpc.pb.h"

namespace kiln {
namespace {

// These have the wire format of grpc.health.v1's messages. Generating those here would clash with
// the copy that many programs link already.
using HealthRequest = google::protobuf::StringValue;
using HealthResponse = google::protobuf::Int32Value;
constexpr int kServing = 1;

// Protobuf's own limit. The server's is lower, and its refusal names it.
constexpr size_t kMaxMessageBytes = std::numeric_limits<int32_t>::max();

bool IsLoopback(std::string_view address) {
  return address.starts_with("127.") || address.starts_with("localhost:") ||
         address.starts_with("[::1]:");
}

std::shared_ptr<grpc::Channel> MakeChannel(std::string_view address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, (1 << 24) - 1);
  arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 32 << 20);
  // A server starts in a fraction of the second that gRPC would wait before trying again.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  // gRPC would send even these through $https_proxy.
  if (IsLoopback(address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel(std::string(address), grpc::InsecureChannelCredentials(),
                                   arguments);
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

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

class Client::Connection {
 public:
  Connection(std::string_view address, ClientOptions options)
      : options_(std::move(options)), channel_(MakeChannel(address)) {}

  // Every unary call goes through here.
  template <typename Response, typename Request>
  absl::StatusOr<Response> Call(const std::string& method, const Request& request,
                                const CallOptions& options) const {
    if (const size_t bytes = request.ByteSizeLong(); bytes > kMaxMessageBytes) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "the request has ", bytes, " bytes, but a message holds at most ", kMaxMessageBytes));
    }
    grpc::CompletionQueue queue;
    grpc::ClientContext context;
    Prepare(options, context);
    Response response;
    grpc::Status status;
    const auto call = grpc::TemplatedGenericStub<Request, Response>(channel_).PrepareUnaryCall(
        &context, method, request, &queue);
    call->StartCall();
    call->Finish(&response, &status, &status);
    void* tag = nullptr;
    bool ok = false;
    queue.Next(&tag, &ok);
    ABSL_RETURN_IF_ERROR(FromGrpc(status));
    return response;
  }

  absl::Time Deadline(const CallOptions& options) const {
    return options.deadline.value_or(absl::Now() + options_.timeout);
  }

 private:
  void Prepare(const CallOptions& options, grpc::ClientContext& context) const {
    // gRPC takes a time before 1970 for no deadline at all.
    context.set_deadline(absl::ToChronoTime(std::max(Deadline(options), absl::UnixEpoch())));
    context.set_wait_for_ready(options.wait_for_ready);
    if (!options_.token.empty()) context.AddMetadata("authorization", "Bearer " + options_.token);
  }

  const ClientOptions options_;
  const std::shared_ptr<grpc::Channel> channel_;
};

absl::StatusOr<v1::Tensor> CallResult::Output(std::string_view name) const {
  std::string names;
  for (const v1::Tensor& output : outputs) {
    if (output.name() == name) return output;
    absl::StrAppend(&names, names.empty() ? "" : ", ", output.name());
  }
  return absl::NotFoundError(absl::StrCat("no output is called ", name, "; there are: ", names));
}

absl::StatusOr<Client> Client::Create(std::string_view address, ClientOptions options) {
  if (address.empty() || address.starts_with("http://") || address.starts_with("https://")) {
    return absl::InvalidArgumentError(
        absl::StrCat("an address is HOST:PORT or unix:PATH, not \"", address, "\""));
  }
  // gRPC aborts on metadata that is not printable.
  if (!std::ranges::all_of(options.token, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError("a token is one word of printable ASCII");
  }
  return Client(std::make_shared<const Connection>(address, std::move(options)));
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
  ABSL_ASSIGN_OR_RETURN(auto response, connection_->Call<v1::ExecuteResponse>(
                                           "/kiln.v1.Inference/Execute", request, options));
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
  ABSL_ASSIGN_OR_RETURN(auto response, connection_->Call<v1::InferResponse>(
                                           "/kiln.v1.Inference/Infer", request, options));
  return ToResult(std::move(response));
}

absl::StatusOr<std::vector<v1::ModelSummary>> Client::List(const CallOptions& options) const {
  ABSL_ASSIGN_OR_RETURN(
      const auto response,
      connection_->Call<v1::ListResponse>("/kiln.v1.Models/List", v1::ListRequest(), options));
  return std::vector<v1::ModelSummary>(response.models().begin(), response.models().end());
}

absl::StatusOr<v1::DescribeResponse> Client::Describe(std::string_view model,
                                                      const CallOptions& options) const {
  v1::DescribeRequest request;
  request.set_model(model);
  if (options.version) request.set_version(*options.version);
  return connection_->Call<v1::DescribeResponse>("/kiln.v1.Models/Describe", request, options);
}

absl::Status Client::Health(const CallOptions& options) const {
  constexpr absl::Duration kPollInterval = absl::Milliseconds(50);
  CallOptions attempt = options;
  attempt.deadline = connection_->Deadline(options);
  while (true) {
    ABSL_ASSIGN_OR_RETURN(const auto response,
                          connection_->Call<HealthResponse>("/grpc.health.v1.Health/Check",
                                                            HealthRequest(), attempt));
    if (response.value() == kServing) return absl::OkStatus();
    if (!options.wait_for_ready || absl::Now() + kPollInterval >= *attempt.deadline) {
      return absl::UnavailableError("the server is up, but not ready");
    }
    absl::SleepFor(kPollInterval);
  }
}

}  // namespace kiln
