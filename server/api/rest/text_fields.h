// What the JSON requests and replies of every text API have in common.

#pragma once

#include <initializer_list>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/repository/model_version.h"
#include "core/tasks/tasks.h"
#include "server/api/json/reader.h"
#include "server/api/json/writer.h"
#include "server/call/http_route.h"

namespace kiln {

// Reads a body that has the API's `own` fields. It may also have `model`, `truncate`,
// `truncation_direction`, `prompt_name`, `prompt` and `max_tokens`.
absl::Status ReadTextFields(const absl::Cord& body, const Route::Decoded& decoded,
                            std::string& model, v1::TextOptions& options,
                            std::initializer_list<JsonField> own);

template <typename Question>
absl::Status ReadTextRequest(const absl::Cord& body, const Route::Decoded& decoded,
                             Question& request, std::initializer_list<JsonField> own) {
  return ReadTextFields(body, decoded, *request.mutable_model(), *request.mutable_options(), own);
}

// Reads one more string into `texts`, unless that would pass --max-request-texts.
absl::Status AddText(JsonValue& value, const Limits& limits, Task::Texts& texts);
// For a string or a list of strings.
absl::Status AddTexts(JsonValue& value, const Limits& limits, Task::Texts& texts);

// The error for an empty list of texts, which none of these APIs allows.
absl::Status NoTexts();

// Adds the model and the version that the path and the query name.
absl::Status TakeTarget(const HttpExchange& http, std::string& model, v1::TextOptions& options);

// The model that the request's path or query names. Or else the only one that takes text, or if
// none does, the only one that takes images.
absl::StatusOr<ModelHandle> FindTaskModel(const ServerState& state, const HttpExchange& http);

void SetReportHeaders(const v1::TextReport& report, HttpExchange& http);
// The fields `truncated` and `warnings`, for a reply that is an object.
void WriteReportFields(const v1::TextReport& report, JsonWriter& json);

// An Encoding that replies with what `write(request, response, json)` writes.
template <typename Write>
auto JsonEncoding(const Route::Decoded& decoded, Write write) {
  return [http = decoded.http, write = std::move(write)](const auto& asked, const auto& response) {
    SetReportHeaders(response.report(), *http);
    JsonWriter json;
    write(asked, response, json);
    return json.Take();
  };
}

// Has the call run `request`, and reply as JsonEncoding() does.
template <typename Question, typename Write>
absl::Status RunTextTask(Question request, const Route::Decoded& decoded, Write write) {
  if (request.texts().empty()) return NoTexts();
  decoded.task = MakeTask(std::move(request), JsonEncoding(decoded, std::move(write)));
  return absl::OkStatus();
}

}  // namespace kiln
