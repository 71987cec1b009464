// The Open Inference Protocol over REST. Most replies are gRPC's messages, in protobuf's JSON.

#include <google/protobuf/json/json.h>

#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "server/api/json/reader.h"
#include "server/api/json/writer.h"
#include "server/api/messages.h"
#include "server/api/open_inference/metadata.h"
#include "server/api/open_inference/rest_infer.h"
#include "server/api/routes.h"

namespace kiln {
namespace {

absl::Cord InferenceError(const absl::Status& status, int& /*code*/) {
  return JsonWriter().BeginObject().Field("error", status.message()).EndObject().Take();
}

absl::Status WriteMessage(const google::protobuf::Message& message, JsonWriter& json) {
  google::protobuf::json::PrintOptions options;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string text;
  ABSL_RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(message, &text, options));
  json.Raw(text);
  return absl::OkStatus();
}

// The overloads are for the replies whose REST form differs from their message.
absl::Status WriteRest(const google::protobuf::Message& response, HttpExchange& /*http*/,
                       JsonWriter& json) {
  return WriteMessage(response, json);
}

absl::Status WriteRest(inference::ServerMetadataResponse response, HttpExchange& /*http*/,
                       JsonWriter& json) {
  response.add_extensions("binary_tensor_data");
  return WriteMessage(response, json);
}

absl::Status WriteRest(const inference::ServerReadyResponse& response, HttpExchange& http,
                       JsonWriter& json) {
  if (!response.ready()) http.code = 503;
  return WriteMessage(response, json);
}

absl::Status WriteRest(const inference::ModelReadyResponse& response, HttpExchange& http,
                       JsonWriter& json) {
  if (!response.ready()) http.code = 400;
  json.BeginObject().Field("name", http.model).Field("ready", response.ready()).EndObject();
  return absl::OkStatus();
}

absl::Status WriteRest(const inference::ModelConfigResponse& response, HttpExchange& /*http*/,
                       JsonWriter& json) {
  return WriteMessage(response.config(), json);
}

absl::Status WriteRest(const inference::RepositoryIndexResponse& response, HttpExchange& /*http*/,
                       JsonWriter& json) {
  json.BeginArray();
  for (const auto& model : response.models()) {
    ABSL_RETURN_IF_ERROR(WriteMessage(model, json));
  }
  json.EndArray();
  return absl::OkStatus();
}

// The overloads are for the requests that have a body.
absl::Status ReadRest(JsonValue& root, google::protobuf::Message& /*request*/) {
  return root.ReadFields({});
}

absl::Status ReadRest(JsonValue& root, inference::RepositoryIndexRequest& request) {
  bool ready = false;
  ABSL_RETURN_IF_ERROR(root.ReadFields({{"ready", ready}}));
  request.set_ready(ready);
  return absl::OkStatus();
}

absl::Status ReadRest(JsonValue& root, inference::RepositoryModelLoadRequest& /*request*/) {
  const auto none = [](JsonValue& value) { return value.ReadFields({}); };
  return root.ReadFields({{"parameters", none}});
}

// Its one parameter is about the models that depend on this one, and none does.
absl::Status ReadRest(JsonValue& root, inference::RepositoryModelUnloadRequest& /*request*/) {
  return root.ReadFields({{"parameters", kIgnoredField}});
}

// The `decode` of a route that is answered by `Answer(context, request, response)`.
template <auto Answer>
absl::Status DecodeRest(const absl::Cord& body, const Limits& /*limits*/, Route::Decoded decoded) {
  using Traits = AnswerTraits<decltype(Answer)>;
  HttpExchange& http = *decoded.http;
  typename Traits::RequestMessage request;
  if constexpr (requires { request.version(); }) {
    request.set_name(http.model);
    request.set_version(http.version);
  } else if constexpr (requires { request.model_name(); }) {
    request.set_model_name(http.model);
  }
  if (!body.empty()) {
    ABSL_RETURN_IF_ERROR(
        ReadJson(body, decoded.reserve, [&](JsonValue& root) { return ReadRest(root, request); }));
  }
  decoded.action = [&http, request = std::move(request)](
                       const ActionContext& context) -> absl::StatusOr<absl::Cord> {
    typename Traits::ResponseMessage response;
    ABSL_RETURN_IF_ERROR(Answer(context, request, response));
    JsonWriter json;
    ABSL_RETURN_IF_ERROR(WriteRest(response, http, json));
    return json.Take();
  };
  return absl::OkStatus();
}

// A route and its description, which may serve more than one pattern.
struct RestMethod {
  constexpr HttpRoute At(std::string_view pattern) const {
    HttpRoute::Description whole = description;
    whole.error = "InferenceError";
    return {description.request.empty() ? "GET" : "POST", pattern, route, InferenceError, whole};
  }

  Route route;
  HttpRoute::Description description;
};

using enum Route::Runs;

constexpr RestMethod kRestServer = {
    {"ServerMetadata", Role::kCaller, kAtOnce, DecodeRest<ServerMetadata>},
    {"The server's name and extensions", "", "ServerMetadata"}};
constexpr RestMethod kRestLive = {{"ServerLive", Role::kAnyone, kAtOnce, DecodeRest<ServerLive>},
                                  {"Whether the server is alive", "", "ServerLive"}};
constexpr RestMethod kRestReady = {{"ServerReady", Role::kAnyone, kAtOnce, DecodeRest<ServerReady>},
                                   {"Whether the server is ready", "", "Ready"}};
constexpr RestMethod kRestModel = {
    {"ModelMetadata", Role::kCaller, kAtOnce, DecodeRest<ModelMetadata>},
    {"A model's inputs and outputs", "", "ModelMetadata"}};
constexpr RestMethod kRestModelReady = {
    {"ModelReady", Role::kCaller, kAtOnce, DecodeRest<ModelReady>},
    {"Whether a model can run", "", "Ready"}};
constexpr RestMethod kRestConfig = {
    {"ModelConfig", Role::kCaller, kAtOnce, DecodeRest<ModelConfig>},
    {"A model's configuration, as Triton has it", "", "ModelConfig"}};
constexpr RestMethod kRestStatistics = {
    {"ModelStatistics", Role::kCaller, kAtOnce, DecodeRest<ModelStatistics>},
    {"The counts and times of requests", "", "ModelStatistics"}};
constexpr RestMethod kRestInfer = {{"ModelInfer", Role::kCaller, kOnEngine, DecodeRestInfer},
                                   {"Runs a model on tensors", "InferRequest", "InferResponse"}};
constexpr RestMethod kRestIndex = {
    {"RepositoryIndex", Role::kCaller, kOnThread, DecodeRest<RepositoryIndex>},
    {"Every model and its state", "RepositoryIndexRequest", "RepositoryIndex"}};
constexpr RestMethod kRestLoad = {
    {"RepositoryModelLoad", Role::kAdmin, kOnThread, DecodeRest<RepositoryModelLoad>},
    {"Loads a model", "RepositoryRequest"}};
constexpr RestMethod kRestUnload = {
    {"RepositoryModelUnload", Role::kAdmin, kOnThread, DecodeRest<RepositoryModelUnload>},
    {"Unloads a model", "RepositoryRequest"}};

constexpr HttpRoute kOpenInferenceRestRoutes[] = {
    kRestServer.At("/v2"),
    kRestLive.At("/v2/health/live"),
    kRestReady.At("/v2/health/ready"),
    kRestModel.At("/v2/models/{model}"),
    kRestModel.At("/v2/models/{model}/versions/{version}"),
    kRestModelReady.At("/v2/models/{model}/ready"),
    kRestModelReady.At("/v2/models/{model}/versions/{version}/ready"),
    kRestConfig.At("/v2/models/{model}/config"),
    kRestConfig.At("/v2/models/{model}/versions/{version}/config"),
    kRestStatistics.At("/v2/models/stats"),
    kRestStatistics.At("/v2/models/{model}/stats"),
    kRestStatistics.At("/v2/models/{model}/versions/{version}/stats"),
    kRestInfer.At("/v2/models/{model}/infer"),
    kRestInfer.At("/v2/models/{model}/versions/{version}/infer"),
    kRestIndex.At("/v2/repository/index"),
    kRestLoad.At("/v2/repository/models/{model}/load"),
    kRestUnload.At("/v2/repository/models/{model}/unload"),
};

}  // namespace

std::span<const HttpRoute> OpenInferenceRestRoutes() { return kOpenInferenceRestRoutes; }

}  // namespace kiln
