#include "client/cli/values/text_results.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/values/elements.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

std::string ScoredSpan(float score, const v1::TextSpan& span) {
  return absl::StrCat(FormatScore(score), "\t", span.start(), "\t", span.end(), "\t",
                      Printable(span.text()));
}

}  // namespace

std::string FormatScore(float score) {
  return FormatElement(DType::kFp32, reinterpret_cast<const std::byte*>(&score));
}

std::string VectorJson(const v1::EmbedResponse::Embedding& embedding) {
  const auto value = [](std::string* out, float each) { *out += FormatScore(each); };
  return absl::StrCat("[", absl::StrJoin(embedding.values(), ", ", value), "]");
}

std::string RankedRow(float score, int64_t number, std::string_view text) {
  return absl::StrCat(FormatScore(score), "\t", number, "\t", Printable(text));
}

std::vector<std::string> ResultRows(const v1::ClassifyResponse::Result& result, int64_t /*number*/,
                                    std::string_view text) {
  std::string row;
  for (const v1::ClassifyResponse::Label& label : result.labels()) {
    absl::StrAppend(&row, Printable(label.label()), "\t", FormatScore(label.score()), "\t");
  }
  return {row + Printable(text)};
}

std::vector<std::string> ResultRows(const v1::TagResponse::Result& result, int64_t number,
                                    std::string_view /*text*/) {
  std::vector<std::string> rows;
  rows.reserve(result.entities_size());
  for (const v1::TagResponse::Entity& entity : result.entities()) {
    rows.push_back(absl::StrCat(number, "\t", Printable(entity.label()), "\t",
                                ScoredSpan(entity.score(), entity.span())));
  }
  return rows;
}

std::vector<std::string> ResultRows(const v1::AnswerResponse::Result& result, int64_t number,
                                    std::string_view /*text*/) {
  std::vector<std::string> rows;
  rows.reserve(result.answers_size());
  for (const v1::AnswerResponse::Answer& answer : result.answers()) {
    rows.push_back(absl::StrCat(number, "\t", ScoredSpan(answer.score(), answer.span())));
  }
  return rows;
}

std::vector<std::string> ResultRows(const v1::TokenizeResponse::Result& result, int64_t /*number*/,
                                    std::string_view /*text*/) {
  using Token = v1::TokenizeResponse::Token;
  const auto id = [](std::string* out, const Token& token) { absl::StrAppend(out, token.id()); };
  const auto spelling = [](std::string* out, const Token& token) {
    *out += Printable(token.spelling());
  };
  return {absl::StrCat(absl::StrJoin(result.tokens(), " ", id), "\t",
                       absl::StrJoin(result.tokens(), " ", spelling))};
}

}  // namespace kiln
