// OpenAI's embeddings and models.

#include <algorithm>
#include <bit>
#include <ctime>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "server/api/open_inference/infer.h"
#include "server/api/rest/image_fields.h"
#include "server/api/rest/text_fields.h"
#include "server/api/routes.h"
#include "server/call/state.h"

namespace kiln {
namespace {

// Stands for each model's time of creation, which Kiln does not know.
const std::time_t kStartTime = std::time(nullptr);

absl::Cord OpenAiError(const absl::Status& status, int& code) {
  const std::string_view name = code == 401                ? "invalid_api_key"
                                : code == 429              ? "rate_limit_exceeded"
                                : absl::IsNotFound(status) ? "model_not_found"
                                                           : "";
  JsonWriter json;
  json.BeginObject().Key("error").BeginObject().Field("message", status.message());
  json.Field("type", code >= 500   ? "server_error"
                     : code == 429 ? "rate_limit_error"
                                   : "invalid_request_error");
  json.Key("param").Null().Key("code");
  return (name.empty() ? json.Null() : json.Value(name)).EndObject().EndObject().Take();
}

void WriteEmbeddings(const v1::EmbedResponse& response, bool base64, JsonWriter& json) {
  static_assert(std::endian::native == std::endian::little);
  json.BeginObject().Field("object", "list").Key("data").BeginArray();
  for (int index = 0; index < response.embeddings_size(); ++index) {
    const auto& values = response.embeddings(index).values();
    json.BeginObject().Field("object", "embedding").Field("index", index).Key("embedding");
    if (base64) {
      const std::string_view bytes(reinterpret_cast<const char*>(values.data()),
                                   values.size() * sizeof(float));
      json.Raw(absl::StrCat("\"", absl::Base64Escape(bytes), "\""));
    } else {
      json.List(values);
    }
    json.EndObject();
  }
  const v1::TextReport& report = response.report();
  json.EndArray().Field("model", report.model()).Key("usage").BeginObject();
  json.Field("prompt_tokens", report.tokens()).Field("total_tokens", report.tokens()).EndObject();
  WriteReportFields(report, json);
  json.EndObject();
}

absl::Status DecodeEmbeddings(const absl::Cord& body, const Limits& limits,
                              Route::Decoded decoded) {
  v1::EmbedRequest request;
  std::string format = "float";
  std::optional<int32_t> dimensions;
  const auto input = [&](JsonValue& value) {
    return AddTexts(value, limits, *request.mutable_texts());
  };
  ABSL_RETURN_IF_ERROR(ReadTextRequest(body, decoded, request,
                                       {{"input", input, JsonField::kRequired},
                                        {"encoding_format", format},
                                        {"dimensions", dimensions},
                                        {"user", kIgnoredField}}));
  const bool base64 = format == "base64";
  if (!base64 && format != "float") {
    return Invalid(R"(encoding_format must be "float" or "base64", but is )", Quoted(format));
  }
  if (dimensions) request.set_dimensions(*dimensions);
  request.set_normalize(true);
  return RunEmbedTask(std::move(request), decoded,
                      [base64](const v1::EmbedResponse& response, JsonWriter& json) {
                        WriteEmbeddings(response, base64, json);
                      });
}

void WriteModel(std::string_view name, JsonWriter& json) {
  json.BeginObject().Field("id", name).Field("object", "model").Field("created", kStartTime);
  json.Field("owned_by", "kiln").EndObject();
}

absl::StatusOr<absl::Cord> ListModels(const ActionContext& context, HttpExchange& /*http*/) {
  JsonWriter json;
  json.BeginObject().Field("object", "list").Key("data").BeginArray();
  const auto serves = [](const auto& version) { return version.second.model != nullptr; };
  for (const auto& [name, versions] : context.state.repository.List()) {
    if (std::ranges::any_of(versions, serves)) WriteModel(name, json);
  }
  return json.EndArray().EndObject().Take();
}

absl::StatusOr<absl::Cord> RetrieveModel(const ActionContext& context, HttpExchange& http) {
  ABSL_ASSIGN_OR_RETURN(const std::optional<int64_t> version, ParseOptionalVersion(http.version));
  ABSL_ASSIGN_OR_RETURN(const ModelHandle model,
                        context.state.repository.Find(http.model, version));
  JsonWriter json;
  WriteModel(model->name, json);
  return json.Take();
}

constexpr HttpRoute kOpenAiRoutes[] = {
    {"POST",
     "/v1/embeddings",
     {"Embed", Role::kCaller, Route::Runs::kOnTasks, DecodeEmbeddings},
     OpenAiError,
     {"A vector of length 1 for each text or image", "OpenAiEmbed", "OpenAiEmbeddings",
      "OpenAiError"}},
    {"GET",
     "/v1/models",
     {"List", Role::kCaller, Route::Runs::kAtOnce, DecodeGet<ListModels>},
     OpenAiError,
     {"The models that serve", "", "OpenAiModels", "OpenAiError"}},
    {"GET",
     "/v1/models/{model}",
     {"Describe", Role::kCaller, Route::Runs::kAtOnce, DecodeGet<RetrieveModel>},
     OpenAiError,
     {"One model", "", "OpenAiModel", "OpenAiError"}},
};

}  // namespace

std::span<const HttpRoute> OpenAiRoutes() { return kOpenAiRoutes; }

}  // namespace kiln
