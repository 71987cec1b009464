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

// The model that the request's path or query names, or else the only one that takes text.
absl::StatusOr<ModelHandle> FindTextModel(const ServerState& state, const HttpExchange& http);

void SetReportHeaders(const v1::TextReport& report, HttpExchange& http);
// The fields `truncated` and `warnings`, for a reply that is an object.
void WriteReportFields(const v1::TextReport& report, JsonWriter& json);

// Has the call run `request`, and reply with what `write(request, response, json)` writes.
template <typename Question, typename Write>
absl::Status RunTextTask(Question request, const Route::Decoded& decoded, Write write) {
  if (request.texts().empty()) return NoTexts();
  auto encode = [http = decoded.http, write = std::move(write)](const Question& asked,
                                                                const auto& response) {
    SetReportHeaders(response.report(), *http);
    JsonWriter json;
    write(asked, response, json);
    return json.Take();
  };
  decoded.task = MakeTask(std::move(request), std::move(encode));
  return absl::OkStatus();
}

}  // namespace kiln
