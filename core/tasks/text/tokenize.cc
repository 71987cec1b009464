// Tokenize: the tokens of each text or pair. The graph does not run.

#include <array>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/tasks/text/spans.h"
#include "core/tasks/text/text_message_task.h"

namespace kiln {
namespace {

const TextTask::Kind kTokenizeKind = {v1::TextModel::TASK_UNSPECIFIED};

class TokenizeTask final : public TextMessageTask<v1::TokenizeRequest, v1::TokenizeResponse> {
 public:
  using TextMessageTask::TextMessageTask;

  const Kind& kind() const override { return kTokenizeKind; }

  absl::StatusOr<std::vector<TextRow>> Split(int index) const override {
    Tokenizer::Options wanted = reader().options();
    if (!has_limit()) wanted.max_tokens.reset();
    wanted.add_special_tokens = !request_.has_add_special_tokens() || request_.add_special_tokens();
    wanted.origins = true;
    const Input input = InputAt(index);
    std::vector<TextRow> rows(1);
    ABSL_ASSIGN_OR_RETURN(rows[0].tokens, reader().Read(input.first, input.second, wanted));
    return rows;
  }

  absl::Status Take(int index, std::span<const TextRow> rows) override {
    const Input input = InputAt(index);
    const std::string first = absl::StrCat(reader().prompt(), input.first);
    std::array spans = {SpanCutter(first), SpanCutter(input.second.value_or(""))};
    const Tokens& tokens = rows[0].tokens;
    v1::TokenizeResponse::Result& result = *response_.add_results();
    for (size_t i = 0; i < tokens.size(); ++i) {
      v1::TokenizeResponse::Token& token = *result.add_tokens();
      token.set_id(tokens.ids[i]);
      token.set_type_id(tokens.type_ids[i]);
      token.set_spelling(reader().tokenizer().Spelling(tokens.ids[i]));
      if (const Tokens::Origin& origin = tokens.origins[i]; origin.text >= 0) {
        *token.mutable_span() = spans.at(origin.text).Cut(origin.start, origin.end);
      }
      ABSL_RETURN_IF_ERROR(Charge(kTokenBytes + ReplyBytesOf(token.span().text())));
    }
    return absl::OkStatus();
  }

 private:
  static constexpr size_t kTokenBytes = 320;

  absl::StatusOr<ReplySize> Check(int64_t /*width*/) override {
    ABSL_RETURN_IF_ERROR(CheckPairs());
    return ReplySize{.per_text = 64, .per_token = kTokenBytes};
  }

  Input InputAt(int index) const override { return PairAt(index); }
  int64_t MostTokens() const override {
    return has_limit() ? reader().max_tokens() : Tokenizer::kMostTokens;
  }

  bool has_limit() const { return options().truncate() || options().has_max_tokens(); }
};

}  // namespace

std::unique_ptr<ListTask> MakeTask(v1::TokenizeRequest request,
                                   Encoding<v1::TokenizeRequest, v1::TokenizeResponse> encode) {
  return std::make_unique<TokenizeTask>(std::move(request), std::move(encode));
}

}  // namespace kiln
