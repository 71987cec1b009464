// Tag: the entities of each text, as transformers' token-classification pipeline finds them.

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/tasks/scores.h"
#include "core/tasks/text/spans.h"
#include "core/tasks/text/text_message_task.h"

namespace kiln {
namespace {

using v1::TagRequest;

// A token, or the tokens of a word.
struct TaggedPiece {
  std::string spelling;
  // For each label.
  std::vector<float> scores;
  int token = 0;
  size_t start = 0;
  size_t end = 0;
  bool continues_word = false;

  int label() const { return std::ranges::max_element(scores) - scores.begin(); }
  float score() const { return scores[label()]; }
};

using TaggedPieces = std::span<const TaggedPiece>;

bool ContinuesWord(const Tokenizer& tokenizer, std::string_view text, const TaggedPiece& token) {
  const std::string_view source = text.substr(token.start, token.end - token.start);
  if (tokenizer.marks_subwords()) return CountCharacters(token.spelling) != CountCharacters(source);
  // With no mark, a word ends only at a space.
  return token.start > 0 && text.substr(token.start - 1, 2).find(' ') == std::string_view::npos;
}

std::vector<TaggedPiece> TagTokens(const Tokenizer& tokenizer, std::string_view text,
                                   const TextRow& row) {
  const std::span<const float> logits = row.outputs[0];
  const size_t labels = logits.size() / row.tokens.size();
  std::vector<TaggedPiece> tokens;
  for (int i = 0; i < row.tokens.size(); ++i) {
    const Tokens::Origin& origin = row.tokens.origins[i];
    if (origin.text < 0) continue;
    TaggedPiece& token =
        tokens.emplace_back(tokenizer.Spelling(row.tokens.ids[i]),
                            ToScores(logits.subspan(i * labels, labels), v1::TextModel::SOFTMAX), i,
                            origin.start, std::max(origin.start, origin.end));
    if (row.tokens.ids[i] == tokenizer.unknown_id()) {
      token.spelling = text.substr(token.start, token.end - token.start);
    } else {
      token.continues_word = ContinuesWord(tokenizer, text, token);
    }
  }
  return tokens;
}

// Cuts `pieces` into runs. `joins` says whether a piece belongs with the one before it.
template <typename Joins>
std::vector<TaggedPieces> RunsOf(TaggedPieces pieces, Joins joins) {
  std::vector<TaggedPieces> runs;
  for (size_t start = 0, end = 1; end <= pieces.size(); ++end) {
    if (end < pieces.size() && joins(pieces[end - 1], pieces[end])) continue;
    runs.push_back(pieces.subspan(start, end - start));
    start = end;
  }
  return runs;
}

absl::StatusOr<std::string> SpellingOf(const Tokenizer& tokenizer, TaggedPieces pieces) {
  std::vector<std::string> spellings;
  for (const TaggedPiece& piece : pieces) spellings.push_back(piece.spelling);
  return tokenizer.Join(spellings);
}

std::vector<float> ScoresOfWord(TaggedPieces tokens, TagRequest::Aggregation how) {
  if (how == TagRequest::FIRST) return tokens.front().scores;
  if (how == TagRequest::MAX)
    return std::ranges::max_element(tokens, {}, &TaggedPiece::score)->scores;
  std::vector<float> mean(tokens.front().scores.size());
  for (const TaggedPiece& token : tokens) {
    for (size_t i = 0; i < mean.size(); ++i) mean[i] += token.scores[i] / tokens.size();
  }
  return mean;
}

absl::StatusOr<std::vector<TaggedPiece>> JoinWords(const Tokenizer& tokenizer, TaggedPieces tokens,
                                                   TagRequest::Aggregation how) {
  const auto joins = [](const TaggedPiece&, const TaggedPiece& next) {
    return next.continues_word;
  };
  std::vector<TaggedPiece> words;
  for (const TaggedPieces word : RunsOf(tokens, joins)) {
    ABSL_ASSIGN_OR_RETURN(std::string spelling, SpellingOf(tokenizer, word));
    words.emplace_back(std::move(spelling), ScoresOfWord(word, how), word.front().token,
                       word.front().start, word.back().end);
  }
  return words;
}

// Whether a piece labelled `next` goes on with an entity whose latest piece is labelled `latest`.
bool ContinuesEntity(std::string_view latest, std::string_view next) {
  const auto type = [](std::string_view label) {
    return label.starts_with("B-") || label.starts_with("I-") ? label.substr(2) : label;
  };
  return !next.starts_with("B-") && type(latest) == type(next);
}

const TextTask::Kind kTagKind = {
    .task = v1::TextModel::TAG, .outputs = {"logits"}, .per_token = true, .origins = true};

class TagTask final : public TextMessageTask<TagRequest, v1::TagResponse> {
 public:
  using TextMessageTask::TextMessageTask;

  const Kind& kind() const override { return kTagKind; }

  absl::Status Take(int index, std::span<const TextRow> rows) override {
    const Tokenizer& tokenizer = reader().tokenizer();
    const std::string text = absl::StrCat(reader().prompt(), texts()[index]);
    const TagRequest::Aggregation how = request_.aggregation();
    std::vector<TaggedPiece> pieces = TagTokens(tokenizer, text, rows[0]);
    if (how == TagRequest::FIRST || how == TagRequest::AVERAGE || how == TagRequest::MAX) {
      ABSL_ASSIGN_OR_RETURN(pieces, JoinWords(tokenizer, pieces, how));
    }
    const auto joins = [&](const TaggedPiece& latest, const TaggedPiece& next) {
      return how != TagRequest::NONE && ContinuesEntity(NameOf(latest), NameOf(next));
    };
    SpanCutter spans(text);
    v1::TagResponse::Result& result = *response_.add_results();
    for (const TaggedPieces entity : RunsOf(pieces, joins)) {
      ABSL_RETURN_IF_ERROR(Add(entity, spans, result));
    }
    return absl::OkStatus();
  }

 private:
  static constexpr size_t kEntityBytes = 384;

  absl::StatusOr<ReplySize> Check(int64_t /*width*/) override {
    if (!TagRequest::Aggregation_IsValid(request_.aggregation())) {
      return Invalid("this server does not know the aggregation ", request_.aggregation());
    }
    return ReplySize{.per_text = 64, .per_token = kEntityBytes};
  }

  std::string NameOf(const TaggedPiece& piece) const {
    return LabelOf(reader().text_model(), piece.label());
  }

  absl::Status Add(TaggedPieces pieces, SpanCutter& spans, v1::TagResponse::Result& result) {
    const bool joined = request_.aggregation() != TagRequest::NONE;
    std::string label = NameOf(pieces.front());
    if (const size_t dash = label.find('-'); joined && dash != std::string::npos) {
      label.erase(0, dash + 1);
    }
    if (label == "O" && !request_.keep_outside()) return absl::OkStatus();
    v1::TagResponse::Entity& entity = *result.add_entities();
    entity.set_label(std::move(label));
    double sum = 0;
    for (const TaggedPiece& piece : pieces) sum += piece.score();
    entity.set_score(sum / pieces.size());
    entity.set_token(pieces.front().token);
    *entity.mutable_span() = spans.Cut(pieces.front().start, pieces.back().end);
    entity.set_word(pieces.front().spelling);
    if (joined) {
      ABSL_ASSIGN_OR_RETURN(*entity.mutable_word(), SpellingOf(reader().tokenizer(), pieces));
    }
    return Charge(kEntityBytes + ReplyBytesOf(entity.span().text()) + ReplyBytesOf(entity.word()));
  }
};

}  // namespace

std::unique_ptr<ListTask> MakeTask(v1::TagRequest request,
                                   Encoding<v1::TagRequest, v1::TagResponse> encode) {
  return std::make_unique<TagTask>(std::move(request), std::move(encode));
}

}  // namespace kiln
