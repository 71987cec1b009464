// The API of Text Embeddings Inference (TEI).

#include "server/api/rest/tei.h"

#include <optional>
#include <span>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/errors/invalid.h"
#include "core/tasks/model_choice.h"
#include "server/api/rest/image_fields.h"
#include "server/api/rest/text_fields.h"
#include "server/api/routes.h"
#include "server/call/state.h"

namespace kiln {
namespace {

absl::Status DecodeTeiEmbed(const absl::Cord& body, const Limits& limits, Route::Decoded decoded) {
  v1::EmbedRequest request;
  bool normalize = true;
  std::optional<int32_t> dimensions;
  const auto inputs = [&](JsonValue& value) {
    return AddTexts(value, limits, *request.mutable_texts());
  };
  ABSL_RETURN_IF_ERROR(ReadTextRequest(body, decoded, request,
                                       {{"inputs", inputs, JsonField::kRequired},
                                        {"normalize", normalize},
                                        {"dimensions", dimensions}}));
  request.set_normalize(normalize);
  if (dimensions) request.set_dimensions(*dimensions);
  return RunEmbedTask(std::move(request), decoded, WriteVectors);
}

// For a request that has only `inputs` and the fields of every request.
template <typename Question, typename Write>
absl::Status DecodePlainInputs(const absl::Cord& body, const Limits& limits,
                               const Route::Decoded& decoded, Write write) {
  Question request;
  const auto inputs = [&](JsonValue& value) {
    return AddTexts(value, limits, *request.mutable_texts());
  };
  ABSL_RETURN_IF_ERROR(
      ReadTextRequest(body, decoded, request, {{"inputs", inputs, JsonField::kRequired}}));
  return RunTextTask(std::move(request), decoded, write);
}

void WriteSparseVectors(const v1::EmbedSparseRequest& /*request*/,
                        const v1::EmbedSparseResponse& response, JsonWriter& json) {
  json.BeginArray();
  for (const v1::EmbedSparseResponse::Embedding& embedding : response.embeddings()) {
    json.BeginArray();
    for (int i = 0; i < embedding.indices_size(); ++i) {
      json.BeginObject().Field("index", embedding.indices(i));
      json.Field("value", embedding.values(i)).EndObject();
    }
    json.EndArray();
  }
  json.EndArray();
}

void WriteTokenVectors(const v1::EmbedTokensRequest& /*request*/,
                       const v1::EmbedTokensResponse& response, JsonWriter& json) {
  json.BeginArray();
  for (const v1::EmbedTokensResponse::Embedding& embedding : response.embeddings()) {
    const std::span<const float> values(embedding.values().data(), embedding.values_size());
    json.BeginArray();
    for (size_t start = 0; start < values.size(); start += embedding.width()) {
      json.List(values.subspan(start, embedding.width()));
    }
    json.EndArray();
  }
  json.EndArray();
}

absl::Status DecodeTeiEmbedAll(const absl::Cord& body, const Limits& limits,
                               Route::Decoded decoded) {
  return DecodePlainInputs<v1::EmbedTokensRequest>(body, limits, decoded, WriteTokenVectors);
}

absl::Status DecodeTeiRerank(const absl::Cord& body, const Limits& limits, Route::Decoded decoded) {
  v1::RerankRequest request;
  bool raw_scores = false;
  bool return_text = false;
  const auto texts = [&](JsonValue& value) {
    return value.ForEach(
        [&](JsonValue& text) { return AddText(text, limits, *request.mutable_texts()); });
  };
  ABSL_RETURN_IF_ERROR(ReadTextRequest(body, decoded, request,
                                       {{"query", *request.mutable_query(), JsonField::kRequired},
                                        {"texts", texts, JsonField::kRequired},
                                        {"raw_scores", raw_scores},
                                        {"return_text", return_text}}));
  request.set_scores(raw_scores ? v1::RAW : v1::PROBABILITIES);
  if (return_text) decoded.http->echoed_bytes = body.size();
  const auto write = [return_text](const v1::RerankRequest& asked,
                                   const v1::RerankResponse& response, JsonWriter& json) {
    json.BeginArray();
    for (const v1::RerankResponse::Result& result : response.results()) {
      json.BeginObject().Field("index", result.index()).Field("score", result.score());
      if (return_text) json.Field("text", asked.texts(result.index()));
      json.EndObject();
    }
    json.EndArray();
  };
  return RunTextTask(std::move(request), decoded, write);
}

// Reads the string at `position` in a list that is one text or one pair.
absl::Status AddPairPart(JsonValue& value, int position, const Limits& limits,
                         v1::ClassifyRequest& request) {
  if (position == 1) return value.Read(*request.mutable_pairs()->rbegin());
  if (position > 1) {
    return Invalid(value.Place(), R"( is a third text, but a list of strings is one text or one )",
                   R"(pair; write a batch as [["a"], ["b"], ["c"]])");
  }
  request.add_pairs();
  return AddText(value, limits, *request.mutable_texts());
}

// "a" and ["a"] are one text, ["a", "b"] is one pair, and a list of lists is a batch.
absl::Status ReadPredictInputs(JsonValue& inputs, const Limits& limits,
                               v1::ClassifyRequest& request, bool& batch) {
  if (inputs.kind() == JsonValue::Kind::kString) return AddPairPart(inputs, 0, limits, request);
  if (inputs.kind() != JsonValue::Kind::kArray) return inputs.MustBe("a string or a list");
  int count = 0;
  return inputs.ForEach([&](JsonValue& item) -> absl::Status {
    if (count++ == 0) batch = item.kind() == JsonValue::Kind::kArray;
    if (!batch) return AddPairPart(item, count - 1, limits, request);
    int parts = 0;
    ABSL_RETURN_IF_ERROR(
        item.ForEach([&](JsonValue& part) { return AddPairPart(part, parts++, limits, request); }));
    return parts > 0 ? absl::OkStatus() : Invalid(item.Place(), " has no text");
  });
}

absl::Status DecodeTeiPredict(const absl::Cord& body, const Limits& limits,
                              Route::Decoded decoded) {
  v1::ClassifyRequest request;
  bool raw_scores = false;
  bool batch = false;
  const auto inputs = [&](JsonValue& value) {
    return ReadPredictInputs(value, limits, request, batch);
  };
  ABSL_RETURN_IF_ERROR(
      ReadTextRequest(body, decoded, request,
                      {{"inputs", inputs, JsonField::kRequired}, {"raw_scores", raw_scores}}));
  request.set_scores(raw_scores ? v1::RAW : v1::PROBABILITIES);
  const auto write = [batch](const v1::ClassifyResponse& response, JsonWriter& json) {
    if (batch) json.BeginArray();
    for (const v1::ClassifyResponse::Result& result : response.results()) {
      json.BeginArray();
      for (const v1::ClassifyResponse::Label& label : result.labels()) {
        json.BeginObject().Field("score", label.score()).Field("label", label.label()).EndObject();
      }
      json.EndArray();
    }
    if (batch) json.EndArray();
  };
  return RunClassifyTask(std::move(request), decoded, write);
}

void WriteTokens(const v1::TokenizeRequest& /*request*/, const v1::TokenizeResponse& response,
                 JsonWriter& json) {
  json.BeginArray();
  for (const v1::TokenizeResponse::Result& result : response.results()) {
    json.BeginArray();
    for (const v1::TokenizeResponse::Token& token : result.tokens()) {
      json.BeginObject().Field("id", token.id()).Field("special", !token.has_span());
      if (token.has_span()) {
        json.Field("text", token.span().text()).Field("start", token.span().start_byte());
        json.Field("stop", token.span().end_byte());
      } else {
        json.Field("text", token.spelling()).Key("start").Null().Key("stop").Null();
      }
      json.EndObject();
    }
    json.EndArray();
  }
  json.EndArray();
}

absl::Status DecodeTeiTokenize(const absl::Cord& body, const Limits& limits,
                               Route::Decoded decoded) {
  v1::TokenizeRequest request;
  bool add_special_tokens = true;
  const auto inputs = [&](JsonValue& value) {
    return AddTexts(value, limits, *request.mutable_texts());
  };
  ABSL_RETURN_IF_ERROR(ReadTextRequest(
      body, decoded, request,
      {{"inputs", inputs, JsonField::kRequired}, {"add_special_tokens", add_special_tokens}}));
  request.set_add_special_tokens(add_special_tokens);
  return RunTextTask(std::move(request), decoded, WriteTokens);
}

// TEI has only the first three kinds.
std::string_view KindOf(v1::TextModel::Task task) {
  switch (task) {
    case v1::TextModel::EMBED:
    case v1::TextModel::EMBED_SPARSE:
    case v1::TextModel::EMBED_TOKENS:
      return "embedding";
    case v1::TextModel::RERANK:
      return "reranker";
    case v1::TextModel::CLASSIFY:
      return "classifier";
    case v1::TextModel::TAG:
      return "tagger";
    case v1::TextModel::ANSWER:
      return "answerer";
    default:
      return "tokenizer";
  }
}

void WriteModelType(const ModelVersion& model, JsonWriter& json) {
  const v1::TextModel& text = model.graph->manifest().text();
  const v1::TextModel::Task task = MainTaskOf(model);
  json.BeginObject().Key(KindOf(task)).BeginObject();
  if (KindOf(task) == "embedding") {
    json.Field("pooling",
               task == v1::TextModel::EMBED_SPARSE ? "splade" : absl::StrJoin(text.pooling(), ","));
  } else {
    const Task::Texts& labels =
        model.text_model() == nullptr ? model.image->labels() : text.labels();
    json.Key("id2label").BeginObject();
    for (int id = 0; id < labels.size(); ++id) json.Field(absl::StrCat(id), labels[id]);
    json.EndObject().Key("label2id").BeginObject();
    for (int id = 0; id < labels.size(); ++id) json.Field(labels[id], id);
    json.EndObject();
  }
  json.EndObject().EndObject();
}

// Which of TEI's routes the model answers, for text and for images.
void WriteTaskRoutes(const ModelVersion& model, JsonWriter& json) {
  using v1::TextModel;
  constexpr std::pair<TextModel::Task, std::string_view> kPaths[] = {
      {TextModel::EMBED, "/embed"},
      {TextModel::EMBED_SPARSE, "/embed_sparse"},
      {TextModel::EMBED_TOKENS, "/embed_all"},
      {TextModel::RERANK, "/rerank"},
      {TextModel::CLASSIFY, "/predict"},
      {TextModel::TASK_UNSPECIFIED, "/tokenize"}};
  json.BeginObject().Key("text").BeginArray();
  for (const auto& [task, path] : kPaths) {
    if (CanDo(model, {.text = task})) json.Value(path);
  }
  json.EndArray().Key("image").BeginArray();
  if (model.image) json.Value(model.image->task() == v1::ImageModel::EMBED ? "/embed" : "/predict");
  json.EndArray().EndObject();
}

// A failed probe is no failed call, so it is neither logged nor counted.
absl::StatusOr<absl::Cord> TeiHealth(const ActionContext& context, HttpExchange& http) {
  if (context.state.readiness.ready()) return absl::Cord();
  http.code = 503;
  return TeiError(absl::UnavailableError("the server is not ready"), http.code);
}

constexpr HttpRoute TeiTask(std::string_view pattern, std::string_view name,
                            decltype(Route::decode) decode, HttpRoute::Description description) {
  description.error = "TeiError";
  return {
      "POST", pattern, {name, Role::kCaller, Route::Runs::kOnTasks, decode}, TeiError, description};
}

constexpr HttpRoute kTeiRoutes[] = {
    TeiTask("/embed", "Embed", DecodeTeiEmbed,
            {"A vector for each text or image", "TeiEmbed", "Vectors"}),
    TeiTask("/embed_sparse", "EmbedSparse", DecodeTeiEmbedSparse,
            {"A sparse vector for each text", "TeiTexts", "SparseVectors"}),
    TeiTask("/embed_all", "EmbedTokens", DecodeTeiEmbedAll,
            {"A vector for each token of each text", "TeiTexts", "TokenVectors"}),
    TeiTask("/rerank", "Rerank", DecodeTeiRerank,
            {"Scores texts against a query", "TeiRerank", "TeiRanking"}),
    TeiTask("/predict", "Classify", DecodeTeiPredict,
            {"Scores each label, for a text, a pair, an image or a batch", "TeiPredict",
             "TeiPredictions"}),
    TeiTask("/tokenize", "Tokenize", DecodeTeiTokenize,
            {"The tokens of each text", "TeiTokenize", "TeiTokens"}),
    {"GET",
     "/info",
     {"Describe", Role::kCaller, Route::Runs::kAtOnce, DecodeGet<TeiInfo>},
     TeiError,
     {"A model's tasks and limits", "", "TeiInfo", "TeiError"}},
    {"GET",
     "/health",
     {.path = "Check",
      .role = Role::kAnyone,
      .runs = Route::Runs::kAtOnce,
      .decode = DecodeGet<TeiHealth>,
      .records_success = false},
     TeiError,
     {"Whether the server is ready", "", "", "TeiError"}},
};

}  // namespace

absl::Cord TeiError(const absl::Status& status, int& code) {
  // A 400 is for what is not JSON, and a 422 for JSON that asks for something wrong.
  if (code == 400 && !status.GetPayload(kHttpCodePayload)) {
    code = absl::IsFailedPrecondition(status) ? 424 : 422;
  }
  const std::string_view type = status == NoTexts()          ? "Empty"
                                : code == 429                ? "Overloaded"
                                : code == 503                ? "Unhealthy"
                                : code == 424 || code >= 500 ? "Backend"
                                                             : "Validation";
  JsonWriter json;
  json.BeginObject().Field("error", status.message()).Field("error_type", type);
  return json.EndObject().Take();
}

v1::TextModel::Task MainTaskOf(const ModelVersion& model) {
  if (const v1::TextModel* text = model.text_model()) return text->task();
  return model.image->task() == v1::ImageModel::EMBED ? v1::TextModel::EMBED
                                                      : v1::TextModel::CLASSIFY;
}

absl::StatusOr<absl::Cord> TeiInfo(const ActionContext& context, HttpExchange& http) {
  ABSL_ASSIGN_OR_RETURN(const ModelHandle model, FindTaskModel(context.state, http));
  const v1::TextModel* text = model->text_model();
  const Settings& settings = context.state.settings;
  const DType precision = model->graph->precision();
  JsonWriter json;
  json.BeginObject().Field("model_id", model->hub_id.empty() ? model->name : model->hub_id);
  json.Key("model_sha");
  if (model->hub_commit.empty()) {
    json.Null();
  } else {
    json.Value(model->hub_commit);
  }
  json.Field("model_dtype", precision == DType::kBf16   ? "bfloat16"
                            : precision == DType::kFp16 ? "float16"
                            : precision == DType::kInt8 ? "int8"
                                                        : "float32");
  json.Field("served_model_name", model->name).Key("model_type");
  WriteModelType(*model, json);
  WriteTaskRoutes(*model, json.Key("routes"));
  json.Field("max_concurrent_requests", settings.limits.admitted_requests);
  json.Field("max_input_length", text == nullptr ? 0 : text->max_tokens());
  if (model->image) json.Field("max_image_pixels", settings.limits.image_pixels);
  json.Field("max_batch_tokens", settings.limits.batch_tokens).Key("max_batch_requests").Null();
  json.Field("max_client_batch_size", settings.limits.request_texts).Field("auto_truncate", true);
  json.Field("tokenization_workers", settings.threads.total).Field("version", KILN_VERSION);
  json.Key("sha").Null().Key("docker_label").Null().Key("prompts").BeginObject();
  if (text != nullptr) {
    for (const auto& [name, prompt] : text->prompts()) json.Field(name, prompt);
  }
  return json.EndObject().EndObject().Take();
}

absl::Status DecodeTeiEmbedSparse(const absl::Cord& body, const Limits& limits,
                                  Route::Decoded decoded) {
  return DecodePlainInputs<v1::EmbedSparseRequest>(body, limits, decoded, WriteSparseVectors);
}

void WriteVectors(const v1::EmbedResponse& response, JsonWriter& json) {
  json.BeginArray();
  for (const auto& embedding : response.embeddings()) json.List(embedding.values());
  json.EndArray();
}

std::span<const HttpRoute> TeiRoutes() { return kTeiRoutes; }

}  // namespace kiln
