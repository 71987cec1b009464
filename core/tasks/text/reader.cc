#include "core/tasks/text/reader.h"

#include <algorithm>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

// A prompt is copied and tokenized again for each text.
constexpr size_t kMostPromptBytes = 16 << 10;

absl::StatusOr<std::string_view> ChoosePrompt(const v1::TextModel& text,
                                              const v1::TextOptions& options) {
  if (options.prompt().size() > kMostPromptBytes) {
    return Invalid("the prompt has ", options.prompt().size(), " bytes, but may have at most ",
                   kMostPromptBytes);
  }
  if (options.has_prompt()) return options.prompt();
  const auto found = text.prompts().find(options.has_prompt_name() ? options.prompt_name()
                                                                   : text.default_prompt());
  if (found != text.prompts().end()) return found->second;
  if (!options.has_prompt_name()) return "";
  std::vector<std::string_view> names;
  for (const auto& [name, prompt] : text.prompts()) names.push_back(name);
  std::ranges::sort(names);
  return Invalid("it has no prompt named ", Quoted(options.prompt_name()), "; it has ",
                 ListNames(names));
}

}  // namespace

absl::StatusOr<TextReader> TextReader::Create(const Model& model, const v1::TextOptions& options) {
  const v1::TextModel& text = model.graph->manifest().text();
  if (!v1::TextModel::Side_IsValid(options.cut_side())) {
    return Invalid("cut_side must be RIGHT or LEFT, but is ", options.cut_side());
  }
  if (options.has_max_tokens() && options.max_tokens() < 1) {
    return Invalid("max_tokens must be at least 1, but is ", options.max_tokens());
  }
  TextReader reader;
  reader.text_model_ = &text;
  reader.tokenizer_ = model.tokenizer.get();
  ABSL_ASSIGN_OR_RETURN(reader.prompt_, ChoosePrompt(text, options));
  const bool own_side = options.cut_side() != v1::TextModel::SIDE_UNSPECIFIED;
  reader.options_ = {
      .max_tokens = options.has_max_tokens() ? std::min(options.max_tokens(), text.max_tokens())
                                             : text.max_tokens(),
      .cut_left = (own_side ? options.cut_side() : text.cut_side()) == v1::TextModel::LEFT};
  reader.may_cut_ = !options.has_truncate() || options.truncate();
  return reader;
}

absl::StatusOr<Tokens> TextReader::Read(std::string_view text, std::optional<std::string_view> pair,
                                        const Tokenizer::Options& options) const {
  const std::string prompted = prompt_.empty() ? "" : absl::StrCat(prompt_, text);
  ABSL_ASSIGN_OR_RETURN(Tokens tokens,
                        tokenizer_->Encode(prompt_.empty() ? text : prompted, pair, options));
  if (tokens.cut && !may_cut_) {
    return Invalid("it has more than the limit of ", max_tokens(),
                   " tokens, and truncate is false");
  }
  return tokens;
}

absl::StatusOr<int64_t> TextReader::CountPromptTokens() const {
  if (prompt_.empty()) return 0;
  ABSL_ASSIGN_OR_RETURN(const Tokens tokens, tokenizer_->Encode(prompt_, std::nullopt, options_));
  const bool closed = !tokens.ids.empty() && tokenizer_->IsSpecial(tokens.ids.back());
  return tokens.size() - (closed ? 1 : 0);
}

}  // namespace kiln
