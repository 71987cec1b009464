#include "server/api/rest/text_fields.h"

#include <optional>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "core/errors/refusal.h"
#include "core/tasks/model_choice.h"
#include "server/api/open_inference/infer.h"
#include "server/call/state.h"

namespace kiln {
namespace {

// Proxies commonly allow a reply 4 KiB of headers.
constexpr size_t kMostTruncatedBytes = 2500;
constexpr size_t kMostWarningBytes = 500;

absl::Status ReadSide(JsonValue& value, v1::TextOptions& options) {
  std::string side;
  ABSL_RETURN_IF_ERROR(value.Read(side));
  const bool left = absl::EqualsIgnoreCase(side, "left");
  if (!left && !absl::EqualsIgnoreCase(side, "right")) {
    return Invalid(value.Place(), R"( must be "left" or "right", but is )", Quoted(side));
  }
  options.set_cut_side(left ? v1::TextModel::LEFT : v1::TextModel::RIGHT);
  return absl::OkStatus();
}

// Another vocabulary's ids are valid in this one too, and would give a vector of nonsense.
absl::Status RefuseTokenIds(const JsonValue& value) {
  return WithHttpCode(
      400, Invalid(value.Place(),
                   " is a number, but Kiln takes text, not token ids, which may be of another "
                   "model's vocabulary. With LangChain's OpenAIEmbeddings, set "
                   "check_embedding_ctx_length=False"));
}

// "0,3-7", for ascending `positions`.
std::string FormatRanges(const google::protobuf::RepeatedField<int32_t>& positions) {
  std::string text;
  for (int first = 0, last = 0; first < positions.size(); first = ++last) {
    if (text.size() > kMostTruncatedBytes) return text + ",...";
    while (last + 1 < positions.size() && positions[last + 1] == positions[last] + 1) ++last;
    absl::StrAppend(&text, first == 0 ? "" : ",", positions[first]);
    if (last > first) absl::StrAppend(&text, "-", positions[last]);
  }
  return text;
}

}  // namespace

absl::Status ReadTextFields(const absl::Cord& body, const Route::Decoded& decoded,
                            std::string& model, v1::TextOptions& options,
                            std::initializer_list<JsonField> own) {
  std::optional<bool> truncate;
  std::optional<int64_t> max_tokens;
  std::optional<std::string> prompt_name;
  std::optional<std::string> prompt;
  const auto side = [&](JsonValue& value) { return ReadSide(value, options); };
  const JsonField shared[] = {
      {"model", model},   {"truncate", truncate},       {"truncation_direction", side},
      {"prompt", prompt}, {"prompt_name", prompt_name}, {"max_tokens", max_tokens}};
  ABSL_RETURN_IF_ERROR(ReadJson(body, decoded.reserve,
                                [&](JsonValue& root) { return root.ReadFields(own, shared); }));
  if (prompt && prompt_name) return Invalid("the body has both prompt and prompt_name");
  if (truncate) options.set_truncate(*truncate);
  if (max_tokens) options.set_max_tokens(*max_tokens);
  if (prompt_name) options.set_prompt_name(*std::move(prompt_name));
  if (prompt) options.set_prompt(*std::move(prompt));
  return TakeTarget(*decoded.http, model, options);
}

absl::Status AddText(JsonValue& value, const Limits& limits, Task::Texts& texts) {
  if (texts.size() < limits.request_texts) return value.Read(*texts.Add());
  return Refusal("request_texts",
                 Invalid("the request has more texts than --max-request-texts, which is ",
                         limits.request_texts));
}

absl::Status AddTexts(JsonValue& value, const Limits& limits, Task::Texts& texts) {
  using enum JsonValue::Kind;
  if (value.kind() == kString) return AddText(value, limits, texts);
  if (value.kind() != kArray) return value.MustBe("a string or a list of strings");
  return value.ForEach([&](JsonValue& item) -> absl::Status {
    if (item.kind() == kNumber) return RefuseTokenIds(item);
    if (item.kind() != kArray) return AddText(item, limits, texts);
    ABSL_RETURN_IF_ERROR(item.ForEach([](JsonValue& inner) {
      return inner.kind() == kNumber ? RefuseTokenIds(inner) : inner.Skip();
    }));
    return item.MustBe("a string");
  });
}

absl::Status NoTexts() { return WithHttpCode(400, Invalid("the request has no texts")); }

absl::Status TakeTarget(const HttpExchange& http, std::string& model, v1::TextOptions& options) {
  if (!http.other_parameter.empty()) {
    return Invalid("the URL has the parameter ", Quoted(http.other_parameter),
                   ", but may have only model and version");
  }
  if (model.empty()) model = http.model;
  if (!http.model.empty() && http.model != model) {
    return Invalid("the URL names the model ", Quoted(http.model), ", but the body names ",
                   Quoted(model));
  }
  ABSL_ASSIGN_OR_RETURN(const std::optional<int64_t> version, ParseOptionalVersion(http.version));
  if (version) options.set_version(*version);
  return absl::OkStatus();
}

absl::StatusOr<ModelHandle> FindTaskModel(const ServerState& state, const HttpExchange& http) {
  ABSL_ASSIGN_OR_RETURN(const std::optional<int64_t> version, ParseOptionalVersion(http.version));
  absl::StatusOr<ModelHandle> for_text =
      ChooseModel(state.repository, http.model, version, {.text = v1::TextModel::TASK_UNSPECIFIED});
  if (!absl::IsNotFound(for_text.status()) && !absl::IsFailedPrecondition(for_text.status())) {
    return for_text;
  }
  absl::StatusOr<ModelHandle> for_images = ChooseModel(state.repository, http.model, version,
                                                       {.image = v1::ImageModel::TASK_UNSPECIFIED});
  if (for_images.ok() || absl::IsInvalidArgument(for_images.status())) return for_images;
  return for_text;
}

void SetReportHeaders(const v1::TextReport& report, HttpExchange& http) {
  HttpHeaders& headers = http.reply_headers;
  headers.emplace_back("x-compute-tokens", absl::StrCat(report.tokens()));
  headers.emplace_back("x-kiln-version", absl::StrCat(report.version()));
  headers.emplace_back("x-kiln-truncated-count", absl::StrCat(report.truncated_size()));
  if (!report.truncated().empty()) {
    headers.emplace_back("x-kiln-truncated", FormatRanges(report.truncated()));
  }
  if (!report.warnings().empty()) {
    headers.emplace_back("x-kiln-warning",
                         absl::CHexEscape(report.warnings(0)).substr(0, kMostWarningBytes));
  }
}

void WriteReportFields(const v1::TextReport& report, JsonWriter& json) {
  json.Key("truncated").List(report.truncated());
  if (!report.warnings().empty()) json.Key("warnings").List(report.warnings());
}

}  // namespace kiln
