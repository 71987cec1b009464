// The Client's calls that take text, each as the requests that its texts need.

#include "kiln/text.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kiln/client.h"
#include "kiln/internal/connection.h"
#include "kiln/internal/task_call.h"
#include "utf8_validity.h"

namespace kiln {
namespace {

// What one request holds, unless one text is larger. The Python client has the same bounds.
constexpr int kMostTexts = 256;
constexpr size_t kMostTextBytes = 1 << 20;
// For EmbedTokens, whose reply is hundreds of times as large for each text.
constexpr int kMostTextsByToken = 32;

// Checked here, since protobuf would only log it, and the server could not parse the request.
absl::Status CheckUtf8(std::string_view name, std::string_view text) {
  const size_t valid = utf8_range::SpanStructurallyValid(text);
  if (valid == text.size()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(name, " is not UTF-8, from its byte ", valid));
}

// All the texts of a call, as SendInputs() takes them.
struct CallTexts {
  absl::Status Check() const {
    if (!pairs.empty() && pairs.size() != texts.size()) {
      return absl::InvalidArgumentError(
          absl::StrCat("there are ", texts.size(), " texts, but ", pairs.size(), " pairs"));
    }
    for (const auto& [name, list] : {std::pair("texts", texts), std::pair("pairs", pairs)}) {
      const auto bad = std::ranges::find_if_not(list, utf8_range::IsStructurallyValid);
      if (bad == list.end()) continue;
      return CheckUtf8(absl::StrCat(name, "[", bad - list.begin(), "]"), *bad);
    }
    return absl::OkStatus();
  }

  int size() const { return static_cast<int>(texts.size()); }

  template <typename Request>
  int Fill(int first, int count, Request& request) const {
    size_t bytes = 0;
    for (int i = first; i < size() && i - first < count; ++i) {
      bytes += texts[i].size() + (pairs.empty() ? 0 : pairs[i].size());
      if (i > first && bytes > kMostTextBytes) break;
      request.add_texts(texts[i]);
      if constexpr (requires { request.pairs(); }) {
        if (!pairs.empty()) request.add_pairs(pairs[i]);
      }
    }
    return request.texts_size();
  }

  static absl::Status TooLarge(absl::Status refusal) { return refusal; }

  std::span<const std::string> texts;
  std::span<const std::string> pairs = {};
  int most = kMostTexts;
};

// A request without its texts.
template <typename Request>
absl::StatusOr<Request> TextHeader(std::string_view model, const TextSettings& settings,
                                   const CallOptions& options) {
  if (settings.prompt && settings.prompt_name) {
    return absl::InvalidArgumentError("give prompt or prompt_name, not both");
  }
  ABSL_RETURN_IF_ERROR(CheckUtf8("the prompt", settings.prompt.value_or("")));
  ABSL_RETURN_IF_ERROR(CheckUtf8("the prompt's name", settings.prompt_name.value_or("")));
  Request request;
  request.set_model(model);
  v1::TextOptions& sent = *request.mutable_options();
  sent.set_id(options.id);
  if (options.version) sent.set_version(*options.version);
  if (settings.prompt_name) sent.set_prompt_name(*settings.prompt_name);
  if (settings.prompt) sent.set_prompt(*settings.prompt);
  if (settings.truncate) sent.set_truncate(*settings.truncate);
  sent.set_cut_side(settings.cut_side);
  if (settings.max_tokens) sent.set_max_tokens(*settings.max_tokens);
  return request;
}

template <typename Response, typename Request>
absl::StatusOr<Response> SendTexts(const client_internal::Connection& connection,
                                   std::string_view name, const Request& header,
                                   const CallTexts& given, const CallOptions& options) {
  ABSL_RETURN_IF_ERROR(given.Check());
  return client_internal::SendInputs<Response>(connection, absl::StrCat("/kiln.v1.Text/", name),
                                               header, given, options);
}

// Equal scores stay in the server's order.
void KeepBest(std::optional<int32_t> top_k, v1::RerankResponse& ranking) {
  const auto score = [](const v1::RerankResponse::Result* result) {
    return std::isnan(result->score()) ? -std::numeric_limits<float>::infinity() : result->score();
  };
  auto& results = *ranking.mutable_results();
  std::stable_sort(results.pointer_begin(), results.pointer_end(),
                   [&](const auto* a, const auto* b) { return score(a) > score(b); });
  const int kept = std::clamp(top_k.value_or(results.size()), 0, results.size());
  results.DeleteSubrange(kept, results.size() - kept);
}

}  // namespace

absl::StatusOr<v1::EmbedResponse> Client::Embed(std::string_view model,
                                                const std::vector<std::string>& texts,
                                                const EmbedSettings& settings,
                                                const CallOptions& options) const {
  ABSL_ASSIGN_OR_RETURN(auto header, TextHeader<v1::EmbedRequest>(model, settings.text, options));
  if (settings.dimensions) header.set_dimensions(*settings.dimensions);
  header.set_normalize(settings.normalize);
  return SendTexts<v1::EmbedResponse>(*connection_, "Embed", header, {texts}, options);
}

absl::StatusOr<v1::EmbedSparseResponse> Client::EmbedSparse(std::string_view model,
                                                            const std::vector<std::string>& texts,
                                                            const TextSettings& settings,
                                                            const CallOptions& options) const {
  ABSL_ASSIGN_OR_RETURN(const auto header,
                        TextHeader<v1::EmbedSparseRequest>(model, settings, options));
  return SendTexts<v1::EmbedSparseResponse>(*connection_, "EmbedSparse", header, {texts}, options);
}

absl::StatusOr<v1::EmbedTokensResponse> Client::EmbedTokens(std::string_view model,
                                                            const std::vector<std::string>& texts,
                                                            const TextSettings& settings,
                                                            const CallOptions& options) const {
  ABSL_ASSIGN_OR_RETURN(const auto header,
                        TextHeader<v1::EmbedTokensRequest>(model, settings, options));
  return SendTexts<v1::EmbedTokensResponse>(*connection_, "EmbedTokens", header,
                                            {.texts = texts, .most = kMostTextsByToken}, options);
}

absl::StatusOr<v1::RerankResponse> Client::Rerank(std::string_view model, std::string_view query,
                                                  const std::vector<std::string>& texts,
                                                  const RerankSettings& settings,
                                                  const CallOptions& options) const {
  ABSL_ASSIGN_OR_RETURN(auto header, TextHeader<v1::RerankRequest>(model, settings.text, options));
  ABSL_RETURN_IF_ERROR(CheckUtf8("the query", query));
  header.set_query(query);
  if (settings.top_k) header.set_top_k(*settings.top_k);
  header.set_scores(settings.scores);
  auto ranking = SendTexts<v1::RerankResponse>(*connection_, "Rerank", header, {texts}, options);
  if (ranking.ok()) KeepBest(settings.top_k, *ranking);
  return ranking;
}

absl::StatusOr<v1::ClassifyResponse> Client::Classify(std::string_view model,
                                                      const std::vector<std::string>& texts,
                                                      const ClassifySettings& settings,
                                                      const CallOptions& options) const {
  ABSL_ASSIGN_OR_RETURN(auto header,
                        TextHeader<v1::ClassifyRequest>(model, settings.text, options));
  if (settings.top_k) header.set_top_k(*settings.top_k);
  header.set_scores(settings.scores);
  return SendTexts<v1::ClassifyResponse>(*connection_, "Classify", header, {texts, settings.pairs},
                                         options);
}

absl::StatusOr<v1::TagResponse> Client::Tag(std::string_view model,
                                            const std::vector<std::string>& texts,
                                            const TagSettings& settings,
                                            const CallOptions& options) const {
  ABSL_ASSIGN_OR_RETURN(auto header, TextHeader<v1::TagRequest>(model, settings.text, options));
  header.set_aggregation(settings.aggregation);
  header.set_keep_outside(settings.keep_outside);
  return SendTexts<v1::TagResponse>(*connection_, "Tag", header, {texts}, options);
}

absl::StatusOr<v1::AnswerResponse> Client::Answer(std::string_view model, std::string_view question,
                                                  const std::vector<std::string>& texts,
                                                  const AnswerSettings& settings,
                                                  const CallOptions& options) const {
  ABSL_ASSIGN_OR_RETURN(auto header, TextHeader<v1::AnswerRequest>(model, settings.text, options));
  ABSL_RETURN_IF_ERROR(CheckUtf8("the question", question));
  header.set_question(question);
  if (settings.top_k) header.set_top_k(*settings.top_k);
  if (settings.max_answer_tokens) header.set_max_answer_tokens(*settings.max_answer_tokens);
  header.set_allow_no_answer(settings.allow_no_answer);
  return SendTexts<v1::AnswerResponse>(*connection_, "Answer", header, {texts}, options);
}

absl::StatusOr<v1::TokenizeResponse> Client::Tokenize(std::string_view model,
                                                      const std::vector<std::string>& texts,
                                                      const TokenizeSettings& settings,
                                                      const CallOptions& options) const {
  ABSL_ASSIGN_OR_RETURN(auto header,
                        TextHeader<v1::TokenizeRequest>(model, settings.text, options));
  header.set_add_special_tokens(settings.add_special_tokens);
  return SendTexts<v1::TokenizeResponse>(*connection_, "Tokenize", header, {texts, settings.pairs},
                                         options);
}

}  // namespace kiln
