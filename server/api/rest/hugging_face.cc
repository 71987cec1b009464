// Hugging Face's inference API, as huggingface_hub.InferenceClient calls it. A model has one URL,
// and its task decides what a body means. The fields are those of transformers' pipelines.

#include <algorithm>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "core/image/format.h"
#include "core/tasks/data_url.h"
#include "core/tasks/model_choice.h"
#include "core/tasks/scores.h"
#include "server/api/open_inference/infer.h"
#include "server/api/rest/image_fields.h"
#include "server/api/rest/tei.h"
#include "server/api/rest/text_fields.h"
#include "server/api/routes.h"
#include "server/call/state.h"

namespace kiln {
namespace {

// How many labels the image-classification pipeline gives unless it is told.
constexpr int kImageLabels = 5;

// Reads `inputs`, and the object `parameters`, which has these fields.
template <typename Question>
absl::Status ReadPipelineRequest(const absl::Cord& body, const Route::Decoded& decoded,
                                 Question& request, JsonValue::Visitor inputs,
                                 std::initializer_list<JsonField> fields) {
  const auto parameters = [&](JsonValue& value) { return value.ReadFields(fields); };
  // `options` are about the hosted service's cache and cold starts.
  return ReadTextRequest(body, decoded, request,
                         {{"inputs", inputs, JsonField::kRequired},
                          {"parameters", parameters},
                          {"options", kIgnoredField}});
}

// The cosine of the first vector with each of the others. All have length 1.
void WriteSimilarities(const v1::EmbedResponse& response, JsonWriter& json) {
  const auto& source = response.embeddings(0).values();
  json.BeginArray();
  for (int index = 1; index < response.embeddings_size(); ++index) {
    const auto& other = response.embeddings(index).values();
    json.Value(
        static_cast<float>(std::inner_product(source.begin(), source.end(), other.begin(), 0.0)));
  }
  json.EndArray();
}

// Feature extraction, whose parameters are beside `inputs`, and sentence similarity.
absl::Status DecodeFeatures(const absl::Cord& body, const Limits& limits,
                            const Route::Decoded& decoded) {
  v1::EmbedRequest request;
  Task::Texts& texts = *request.mutable_texts();
  bool similarity = false;
  bool normalize = true;
  std::string format = "float";
  std::optional<int32_t> dimensions;
  const auto add = [&](JsonValue& value) { return AddTexts(value, limits, texts); };
  const auto inputs = [&](JsonValue& value) {
    similarity = value.kind() == JsonValue::Kind::kObject;
    if (!similarity) return add(value);
    return value.ReadFields({{"source_sentence", *texts.Add(), JsonField::kRequired},
                             {"sentences", add, JsonField::kRequired}});
  };
  const auto no_parameters = [](JsonValue& value) { return value.ReadFields({}); };
  ABSL_RETURN_IF_ERROR(ReadTextRequest(body, decoded, request,
                                       {{"inputs", inputs, JsonField::kRequired},
                                        {"normalize", normalize},
                                        {"dimensions", dimensions},
                                        {"encoding_format", format},
                                        {"parameters", no_parameters},
                                        {"options", kIgnoredField}}));
  if (format != "float")
    return Invalid(R"(encoding_format must be "float", but is )", Quoted(format));
  if (similarity && !normalize) return Invalid("normalize is false, but a similarity is a cosine");
  request.set_normalize(normalize);
  if (dimensions) request.set_dimensions(*dimensions);
  return RunEmbedTask(std::move(request), decoded, similarity ? WriteSimilarities : WriteVectors);
}

absl::Status AddTextOrPair(JsonValue& value, const Limits& limits, v1::ClassifyRequest& request) {
  std::string& pair = *request.add_pairs();
  const auto text = [&](JsonValue& each) {
    return AddText(each, limits, *request.mutable_texts());
  };
  if (value.kind() != JsonValue::Kind::kObject) return text(value);
  return value.ReadFields({{"text", text, JsonField::kRequired}, {"text_pair", pair}});
}

// Applies `function` to each input's scores, and keeps the first `count`.
void WriteLabels(const v1::ClassifyResponse& response, ScoreFunction function, int count,
                 bool listed, JsonWriter& json) {
  if (listed) json.BeginArray();
  for (const v1::ClassifyResponse::Result& result : response.results()) {
    std::vector<float> scores;
    for (const auto& label : result.labels()) scores.push_back(label.score());
    scores = ToScores(scores, function);
    json.BeginArray();
    for (int index = 0; index < std::min(count, result.labels_size()); ++index) {
      json.BeginObject().Field("label", result.labels(index).label());
      json.Field("score", scores[index]).EndObject();
    }
    json.EndArray();
  }
  if (listed) json.EndArray();
}

// Text classification, and with `of_images`, image classification.
absl::Status DecodeClassification(const absl::Cord& body, const Limits& limits, bool of_images,
                                  const Route::Decoded& decoded) {
  v1::ClassifyRequest request;
  int32_t top_k = of_images ? kImageLabels : INT32_MAX;
  bool batch = false;
  std::optional<std::string> name;
  const auto add = [&](JsonValue& value) { return AddTextOrPair(value, limits, request); };
  const auto inputs = [&](JsonValue& value) {
    batch = value.kind() == JsonValue::Kind::kArray;
    return batch ? value.ForEach(add) : add(value);
  };
  ABSL_RETURN_IF_ERROR(ReadPipelineRequest(body, decoded, request, inputs,
                                           {{"top_k", top_k}, {"function_to_apply", name}}));
  if (top_k < 1) return Invalid("top_k must be at least 1, but is ", top_k);
  if (name && name != "sigmoid" && name != "softmax" && name != "none") {
    return Invalid(R"(function_to_apply must be "sigmoid", "softmax" or "none", but is )",
                   Quoted(*name));
  }
  const ScoreFunction function = name == "sigmoid"   ? v1::TextModel::SIGMOID
                                 : name == "softmax" ? v1::TextModel::SOFTMAX
                                                     : v1::TextModel::IDENTITY;
  if (name) request.set_scores(v1::RAW);
  // A softmax needs every logit.
  if (function != v1::TextModel::SOFTMAX) request.set_top_k(top_k);
  // This API's own form of an image is bare base64.
  for (std::string& input : *request.mutable_texts()) {
    if (of_images && IsBareImage(input)) input.insert(0, "data:;base64,");
  }
  return RunClassifyTask(std::move(request), decoded,
                         [=](const v1::ClassifyResponse& response, JsonWriter& json) {
                           WriteLabels(response, function, top_k, batch || !of_images, json);
                         });
}

void WriteEntities(const v1::TagResponse::Result& result, bool grouped,
                   const std::vector<std::string>& ignored, JsonWriter& json) {
  json.BeginArray();
  for (const v1::TagResponse::Entity& entity : result.entities()) {
    if (std::ranges::count(ignored, entity.label()) > 0) continue;
    json.BeginObject().Field(grouped ? "entity_group" : "entity", entity.label());
    json.Field("score", entity.score()).Field("word", entity.word());
    if (!grouped) json.Field("index", entity.token());
    json.Field("start", entity.span().start()).Field("end", entity.span().end()).EndObject();
  }
  json.EndArray();
}

absl::Status DecodeTokenClassification(const absl::Cord& body, const Limits& limits,
                                       const Route::Decoded& decoded) {
  constexpr size_t kMostIgnored = 1024;
  v1::TagRequest request;
  bool batch = false;
  std::string strategy = "simple";
  std::vector<std::string> ignored;
  const auto inputs = [&](JsonValue& value) {
    batch = value.kind() == JsonValue::Kind::kArray;
    return AddTexts(value, limits, *request.mutable_texts());
  };
  const auto ignore_labels = [&](JsonValue& value) {
    request.set_keep_outside(true);
    return value.ForEach([&](JsonValue& label) {
      if (ignored.size() < kMostIgnored) return label.Read(ignored.emplace_back());
      return Invalid("ignore_labels may have at most ", kMostIgnored, " labels");
    });
  };
  ABSL_RETURN_IF_ERROR(
      ReadPipelineRequest(body, decoded, request, inputs,
                          {{"aggregation_strategy", strategy}, {"ignore_labels", ignore_labels}}));
  v1::TagRequest::Aggregation aggregation = {};
  if (!v1::TagRequest::Aggregation_Parse(absl::AsciiStrToUpper(strategy), &aggregation) ||
      aggregation == v1::TagRequest::AGGREGATION_UNSPECIFIED) {
    return Invalid("aggregation_strategy must be none, simple, first, average or max, but is ",
                   Quoted(strategy));
  }
  request.set_aggregation(aggregation);
  auto write = [batch, ignored = std::move(ignored)](
                   const v1::TagRequest& asked, const v1::TagResponse& response, JsonWriter& json) {
    if (batch) json.BeginArray();
    for (const v1::TagResponse::Result& result : response.results()) {
      WriteEntities(result, asked.aggregation() != v1::TagRequest::NONE, ignored, json);
    }
    if (batch) json.EndArray();
  };
  return RunTextTask(std::move(request), decoded, std::move(write));
}

// The best answer alone is not in a list.
void WriteAnswers(const v1::AnswerRequest& request, const v1::AnswerResponse& response,
                  JsonWriter& json) {
  const auto& answers = response.results(0).answers();
  const bool listed = request.top_k() > 1 || answers.size() != 1;
  if (listed) json.BeginArray();
  for (const v1::AnswerResponse::Answer& answer : answers) {
    json.BeginObject().Field("score", answer.score()).Field("answer", answer.span().text());
    json.Field("start", answer.span().start()).Field("end", answer.span().end()).EndObject();
  }
  if (listed) json.EndArray();
}

absl::Status DecodeQuestionAnswering(const absl::Cord& body, const Route::Decoded& decoded) {
  v1::AnswerRequest request;
  int32_t top_k = 1;
  std::optional<int32_t> answer_tokens;
  bool impossible = false;
  bool align_to_words = true;
  const auto inputs = [&](JsonValue& value) {
    return value.ReadFields({{"question", *request.mutable_question(), JsonField::kRequired},
                             {"context", *request.add_texts(), JsonField::kRequired}});
  };
  ABSL_RETURN_IF_ERROR(ReadPipelineRequest(body, decoded, request, inputs,
                                           {{"top_k", top_k},
                                            {"max_answer_len", answer_tokens},
                                            {"handle_impossible_answer", impossible},
                                            {"align_to_words", align_to_words}}));
  if (!align_to_words) return Invalid("align_to_words is false, but Kiln answers in whole words");
  request.set_top_k(top_k);
  request.set_allow_no_answer(impossible);
  if (answer_tokens) request.set_max_answer_tokens(*answer_tokens);
  return RunTextTask(std::move(request), decoded, WriteAnswers);
}

// For a body that is an image's file.
absl::Status DecodeImageFile(const absl::Cord& body, const Route::Decoded& decoded) {
  ABSL_ASSIGN_OR_RETURN(const std::optional<int64_t> version,
                        ParseOptionalVersion(decoded.http->version));
  ABSL_ASSIGN_OR_RETURN(const ModelHandle model,
                        ChooseModel(decoded.state.repository, decoded.http->model, version,
                                    {.image = v1::ImageModel::TASK_UNSPECIFIED}));
  if (model->image->task() == v1::ImageModel::EMBED)
    return EmbedImageBody(body, decoded, WriteVectors);
  return ClassifyImageBody(
      body, kImageLabels, decoded, [](const v1::ClassifyResponse& response, JsonWriter& json) {
        WriteLabels(response, v1::TextModel::IDENTITY, kImageLabels, /*listed=*/false, json);
      });
}

absl::Status DecodePipeline(const absl::Cord& body, const Limits& limits, Route::Decoded decoded) {
  const std::string start(body.Subcord(0, 32));
  // A few formats are known by bytes further in, which JSON may have too.
  if (!start.starts_with('{') && !ImageFormat(start).empty()) return DecodeImageFile(body, decoded);
  const absl::StatusOr<ModelHandle> model = FindTaskModel(decoded.state, *decoded.http);
  if (decoded.http->model.empty() && absl::IsInvalidArgument(model.status())) {
    return Invalid(model.status().message(),
                   "; call /models/NAME, since the model decides what the body means");
  }
  ABSL_RETURN_IF_ERROR(model.status());
  switch (MainTaskOf(**model)) {
    case v1::TextModel::RERANK:
    case v1::TextModel::CLASSIFY:
      return DecodeClassification(body, limits, (*model)->text_model() == nullptr, decoded);
    case v1::TextModel::EMBED_SPARSE:
      return DecodeTeiEmbedSparse(body, limits, decoded);
    case v1::TextModel::TAG:
      return DecodeTokenClassification(body, limits, decoded);
    case v1::TextModel::ANSWER:
      return DecodeQuestionAnswering(body, decoded);
    default:
      return DecodeFeatures(body, limits, decoded);
  }
}

absl::StatusOr<absl::Cord> ModelHealth(const ActionContext& context, HttpExchange& http) {
  ABSL_RETURN_IF_ERROR(FindTaskModel(context.state, http).status());
  return absl::Cord();
}

constexpr Route kPipeline = {"Pipeline", Role::kCaller, Route::Runs::kOnTasks, DecodePipeline};

constexpr HttpRoute kHuggingFaceRoutes[] = {
    {"POST",
     "/",
     kPipeline,
     TeiError,
     {"Does the task of the only model that has one", "PipelineRequest", "PipelineResult",
      "TeiError"}},
    {"POST",
     "/models/{model}",
     kPipeline,
     TeiError,
     {"Does the model's task", "PipelineRequest", "PipelineResult", "TeiError"}},
    {"GET",
     "/models/{model}/info",
     {"Describe", Role::kCaller, Route::Runs::kAtOnce, DecodeGet<TeiInfo>},
     TeiError,
     {"The model's task and limits", "", "TeiInfo", "TeiError"}},
    {"GET",
     "/models/{model}/health",
     {"ModelReady", Role::kCaller, Route::Runs::kAtOnce, DecodeGet<ModelHealth>},
     TeiError,
     {"Whether the model serves", "", "", "TeiError"}},
};

}  // namespace

std::span<const HttpRoute> HuggingFaceRoutes() { return kHuggingFaceRoutes; }

}  // namespace kiln
