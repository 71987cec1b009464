// Answer: the spans of a passage that answer a question, as the question-answering pipeline of
// transformers 4 finds them.

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/tasks/scores.h"
#include "core/tasks/text/spans.h"
#include "core/tasks/text/text_message_task.h"

namespace kiln {
namespace {

// The pipeline's defaults.
constexpr int64_t kWindowTokens = 384;
constexpr int64_t kWindowOverlap = 128;
constexpr int kAnswerTokens = 15;

constexpr int kMostAnswers = 100;

bool IsInPassage(const Tokens& tokens, size_t i) { return tokens.origins[i].text == 1; }

// How likely each token is to be one end of the answer. [CLS] stands for no answer.
std::vector<float> ChancesOf(std::vector<float> logits, const Tokens& tokens,
                             std::optional<int32_t> cls) {
  for (size_t i = 0; i < logits.size(); ++i) {
    if (!IsInPassage(tokens, i) && tokens.ids[i] != cls) logits[i] = -1e4;
  }
  return ToScores(logits, v1::TextModel::SOFTMAX);
}

// The bytes of the passage from the word of token `first` to the word of token `last`.
std::pair<size_t, size_t> WholeWords(const Tokens& tokens, size_t first, size_t last) {
  const auto one_word = [&](size_t a, size_t b) {
    return IsInPassage(tokens, b) && tokens.origins[a].word == tokens.origins[b].word;
  };
  while (first > 0 && one_word(first, first - 1)) --first;
  while (last + 1 < tokens.size() && one_word(last, last + 1)) ++last;
  return {tokens.origins[first].start,
          std::max(tokens.origins[first].start, tokens.origins[last].end)};
}

// The answers in one passage. Those that differ only in case and place are one, whose score is the
// sum of theirs.
class AnswerTally {
 public:
  explicit AnswerTally(std::string_view passage) : passage_(passage) {}

  void Add(std::pair<size_t, size_t> bytes, float score) {
    const std::string_view text = passage_.substr(bytes.first, bytes.second - bytes.first);
    const auto [found, added] = by_text_.try_emplace(Lowercase(text), scores.size());
    if (added) {
      AddApart(bytes, score);
    } else {
      scores[found->second] += score;
    }
  }

  void AddApart(std::pair<size_t, size_t> bytes, float score) {
    places.push_back(bytes);
    scores.push_back(score);
  }

  std::vector<std::pair<size_t, size_t>> places;
  std::vector<float> scores;

 private:
  const std::string_view passage_;
  absl::flat_hash_map<std::string, size_t> by_text_;
};

const TextTask::Kind kAnswerKind = {
    .task = v1::TextModel::ANSWER, .outputs = {"start_logits", "end_logits"}, .per_token = true};

class AnswerTask final : public TextMessageTask<v1::AnswerRequest, v1::AnswerResponse> {
 public:
  using TextMessageTask::TextMessageTask;

  const Kind& kind() const override { return kAnswerKind; }

  absl::StatusOr<std::vector<TextRow>> Split(int index) const override {
    const int64_t window = *WindowTokens();
    ABSL_ASSIGN_OR_RETURN(std::vector<Tokens> windows,
                          reader().tokenizer().EncodeWindows(
                              absl::StrCat(reader().prompt(), request_.question()), texts()[index],
                              window, std::min(window / 2, kWindowOverlap)));
    std::vector<TextRow> rows;
    rows.reserve(windows.size());
    for (Tokens& tokens : windows) {
      // Together the windows have the whole passage.
      tokens.cut = false;
      rows.push_back({std::move(tokens)});
    }
    return rows;
  }

  absl::Status Take(int index, std::span<const TextRow> rows) override {
    AnswerTally tally(texts()[index]);
    float no_answer = 1;
    for (const TextRow& row : rows) no_answer = std::min(no_answer, Search(row, tally));
    if (request_.allow_no_answer()) tally.AddApart({0, 0}, no_answer);

    SpanCutter spans(texts()[index]);
    v1::AnswerResponse::Result& result = *response_.add_results();
    for (const int best : BestOf(tally.scores, top_k())) {
      v1::AnswerResponse::Answer& answer = *result.add_answers();
      answer.set_score(tally.scores[best]);
      *answer.mutable_span() = spans.Cut(tally.places[best].first, tally.places[best].second);
      ABSL_RETURN_IF_ERROR(Charge(ReplyBytesOf(answer.span().text())));
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<ReplySize> Check(int64_t /*width*/) override {
    ABSL_RETURN_IF_ERROR(CheckTopK(request_));
    if (top_k() > kMostAnswers) {
      return Invalid("top_k may be at most ", kMostAnswers, ", but is ", top_k());
    }
    if (longest() < 1) return Invalid("max_answer_tokens must be at least 1, but is ", longest());
    if (request_.question().empty()) return Invalid("the question is empty");
    return ReplySize{.per_text = 256 * static_cast<size_t>(top_k()), .per_token = 3};
  }

  Input InputAt(int index) const override { return {request_.question(), texts()[index]}; }
  int64_t MostTokens() const override { return Tokenizer::kMostTokens; }
  std::optional<int64_t> WindowTokens() const override {
    return std::min(reader().max_tokens(), kWindowTokens);
  }

  int top_k() const { return request_.has_top_k() ? request_.top_k() : 1; }
  int longest() const {
    return request_.has_max_answer_tokens() ? request_.max_answer_tokens() : kAnswerTokens;
  }

  // Adds the window's best spans to `tally`, and returns the score of its having no answer.
  float Search(const TextRow& window, AnswerTally& tally) const {
    const Tokens& tokens = window.tokens;
    const std::optional<int32_t> cls = reader().tokenizer().cls_id();
    const std::vector<float> starts = ChancesOf(window.outputs[0], tokens, cls);
    const std::vector<float> ends = ChancesOf(window.outputs[1], tokens, cls);
    std::vector<std::pair<size_t, size_t>> spans;
    std::vector<float> scores;
    for (size_t first = 1; first < tokens.size(); ++first) {
      const size_t end = std::min(tokens.size(), first + longest());
      for (size_t last = first; last < end && IsInPassage(tokens, last); ++last) {
        spans.emplace_back(first, last);
        scores.push_back(starts[first] * ends[last]);
      }
    }
    // The pipeline takes this many, since some will turn out to be the same answer.
    for (const int best : BestOf(scores, 2 * top_k() + 10)) {
      tally.Add(WholeWords(tokens, spans[best].first, spans[best].second), scores[best]);
    }
    return starts[0] * ends[0];
  }
};

}  // namespace

std::unique_ptr<ListTask> MakeTask(v1::AnswerRequest request,
                                   Encoding<v1::AnswerRequest, v1::AnswerResponse> encode) {
  return std::make_unique<AnswerTask>(std::move(request), std::move(encode));
}

}  // namespace kiln
