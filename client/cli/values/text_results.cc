#include "client/cli/values/text_results.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "client/cli/values/elements.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

std::string ScoredSpan(float score, const v1::TextSpan& span) {
  return absl::StrCat(FormatScore(score), "\t", span.start(), "\t", span.end(), "\t",
                      Printable(span.text()));
}

std::string FloatsJson(absl::Span<const float> values) {
  const auto value = [](std::string* out, float each) { *out += FormatScore(each); };
  return absl::StrCat("[", absl::StrJoin(values, ", ", value), "]");
}

}  // namespace

std::string FormatScore(float score) {
  return FormatElement(DType::kFp32, reinterpret_cast<const std::byte*>(&score));
}

std::string EmbeddingJson(const v1::EmbedResponse::Embedding& embedding) {
  return FloatsJson(embedding.values());
}

std::string EmbeddingJson(const v1::EmbedSparseResponse::Embedding& embedding) {
  return absl::StrCat(R"({"indices": [)", absl::StrJoin(embedding.indices(), ", "),
                      R"(], "values": )", FloatsJson(embedding.values()), "}");
}

std::string EmbeddingJson(const v1::EmbedTokensResponse::Embedding& embedding) {
  const absl::Span<const float> values(embedding.values());
  const size_t width = std::max(embedding.width(), 1);
  std::string json = "[";
  for (size_t at = 0; at < values.size(); at += width) {
    absl::StrAppend(&json, at > 0 ? ", " : "", FloatsJson(values.subspan(at, width)));
  }
  return json.append("]");
}

std::string RankedRow(float score, int64_t number, std::string_view text) {
  return absl::StrCat(FormatScore(score), "\t", number, "\t", Printable(text));
}

std::string LabelsRow(const v1::ClassifyResponse::Result& result, std::string_view input) {
  std::string row;
  for (const v1::ClassifyResponse::Label& label : result.labels()) {
    absl::StrAppend(&row, Printable(label.label()), "\t", FormatScore(label.score()), "\t");
  }
  return row + Printable(input);
}

std::vector<std::string> ResultRows(const v1::TagResponse::Result& result, int64_t number) {
  std::vector<std::string> rows;
  rows.reserve(result.entities_size());
  for (const v1::TagResponse::Entity& entity : result.entities()) {
    rows.push_back(absl::StrCat(number, "\t", Printable(entity.label()), "\t",
                                ScoredSpan(entity.score(), entity.span())));
  }
  return rows;
}

std::vector<std::string> ResultRows(const v1::AnswerResponse::Result& result, int64_t number) {
  std::vector<std::string> rows;
  rows.reserve(result.answers_size());
  for (const v1::AnswerResponse::Answer& answer : result.answers()) {
    rows.push_back(absl::StrCat(number, "\t", ScoredSpan(answer.score(), answer.span())));
  }
  return rows;
}

std::vector<std::string> ResultRows(const v1::TokenizeResponse::Result& result,
                                    int64_t /*number*/) {
  using Token = v1::TokenizeResponse::Token;
  const auto id = [](std::string* out, const Token& token) { absl::StrAppend(out, token.id()); };
  const auto spelling = [](std::string* out, const Token& token) {
    *out += Printable(token.spelling());
  };
  return {absl::StrCat(absl::StrJoin(result.tokens(), " ", id), "\t",
                       absl::StrJoin(result.tokens(), " ", spelling))};
}

}  // namespace kiln
