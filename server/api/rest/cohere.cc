// Cohere's rerank. Version 1 also has the fields that Jina's clients read.

#include <optional>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "core/tasks/model_choice.h"
#include "server/api/rest/text_fields.h"
#include "server/api/routes.h"
#include "server/call/state.h"

namespace kiln {
namespace {

absl::Cord CohereError(const absl::Status& status, int& /*code*/) {
  JsonWriter json;
  json.BeginObject().Field("message", status.message()).Field("detail", status.message());
  return json.EndObject().Take();
}

// An object's other fields are the caller's own, and are not ranked unless `rank_fields` says so.
absl::Status AddDocuments(JsonValue& value, const Limits& limits, Task::Texts& texts) {
  const auto text = [&](JsonValue& each) { return AddText(each, limits, texts); };
  return value.ForEach([&](JsonValue& document) {
    if (document.kind() != JsonValue::Kind::kObject) return text(document);
    return document.PickFields({{"text", text, JsonField::kRequired}});
  });
}

constexpr auto kCheckRankFields = [](JsonValue& value) {
  return value.ForEach([](JsonValue& each) -> absl::Status {
    std::string name;
    ABSL_RETURN_IF_ERROR(each.Read(name));
    if (name == "text") return absl::OkStatus();
    return Invalid("rank_fields has ", Quoted(name), R"(, but Kiln ranks only by "text")");
  });
};

// Kiln limits the pair, not the document. Clients send a large limit by default, which is the same.
absl::Status CheckDocumentLimit(int64_t limit, const v1::RerankRequest& request,
                                const ServerState& state) {
  const v1::TextOptions& options = request.options();
  ABSL_ASSIGN_OR_RETURN(
      const ModelHandle model,
      ChooseModel(state.repository, request.model(),
                  options.has_version() ? std::optional(options.version()) : std::nullopt,
                  {.text = v1::TextModel::RERANK}));
  const int64_t most = model->text_model()->max_tokens();
  if (limit >= most || (options.has_max_tokens() && limit >= options.max_tokens())) {
    return absl::OkStatus();
  }
  return Invalid("max_tokens_per_doc is ", limit, ", but may not be below the model's limit of ",
                 most, "; max_tokens limits the query and a document together");
}

template <int Version>
void WriteRanking(const v1::RerankRequest& request, const v1::RerankResponse& response,
                  bool documents, JsonWriter& json) {
  json.BeginObject().Key("results").BeginArray();
  for (const v1::RerankResponse::Result& result : response.results()) {
    json.BeginObject().Field("index", result.index()).Field("relevance_score", result.score());
    if (documents) {
      json.Key("document").BeginObject().Field("text", request.texts(result.index())).EndObject();
    }
    json.EndObject();
  }
  const v1::TextReport& report = response.report();
  json.EndArray().Field("model", report.model());
  json.Key("usage").BeginObject().Field("total_tokens", report.tokens()).EndObject();
  json.Key("meta").BeginObject();
  json.Key("api_version").BeginObject().Field("version", absl::StrCat(Version)).EndObject();
  json.Key("tokens").BeginObject().Field("input_tokens", report.tokens()).EndObject().EndObject();
  WriteReportFields(report, json);
  json.EndObject();
}

// No field means one thing in version 1 and another in version 2, so each takes those of both.
template <int Version>
absl::Status DecodeCohereRerank(const absl::Cord& body, const Limits& limits,
                                Route::Decoded decoded) {
  v1::RerankRequest request;
  std::optional<int32_t> top_n;
  std::optional<int64_t> document_tokens;
  int64_t chunks = 1;
  bool return_documents = false;
  const auto documents = [&](JsonValue& value) {
    return AddDocuments(value, limits, *request.mutable_texts());
  };
  ABSL_RETURN_IF_ERROR(ReadTextRequest(body, decoded, request,
                                       {{"query", *request.mutable_query(), JsonField::kRequired},
                                        {"documents", documents, JsonField::kRequired},
                                        {"top_n", top_n},
                                        {"return_documents", return_documents},
                                        {"rank_fields", kCheckRankFields},
                                        {"max_chunks_per_doc", chunks},
                                        {"max_tokens_per_doc", document_tokens},
                                        {"priority", kIgnoredField}}));
  if (chunks != 1) {
    return Invalid("max_chunks_per_doc is ", chunks,
                   ", but must be 1: Kiln cuts a long document, and does not split it");
  }
  if (document_tokens) {
    ABSL_RETURN_IF_ERROR(CheckDocumentLimit(*document_tokens, request, decoded.state));
  }
  if (top_n.value_or(1) < 1) return Invalid("top_n must be at least 1, but is ", *top_n);
  if (top_n) request.set_top_k(*top_n);
  request.set_scores(v1::PROBABILITIES);
  if (return_documents) decoded.http->echoed_bytes = body.size();
  return RunTextTask(std::move(request), decoded,
                     [return_documents](const auto& asked, const auto& response, JsonWriter& json) {
                       WriteRanking<Version>(asked, response, return_documents, json);
                     });
}

template <int Version>
constexpr HttpRoute CohereRerank(std::string_view pattern) {
  return {"POST",
          pattern,
          {"Rerank", Role::kCaller, Route::Runs::kOnTasks, DecodeCohereRerank<Version>},
          CohereError,
          {"Scores documents against a query", "CohereRerank", "CohereRanking", "CohereError"}};
}

constexpr HttpRoute kCohereRoutes[] = {CohereRerank<1>("/v1/rerank"),
                                       CohereRerank<2>("/v2/rerank")};

}  // namespace

std::span<const HttpRoute> CohereRoutes() { return kCohereRoutes; }

}  // namespace kiln
