// How one request's texts become tokens: its prompt, its limit, and what is cut.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/model/model.h"
#include "core/text/tokenizer.h"
#include "kiln/v1/text.pb.h"

namespace kiln {

// Thread-safe. It borrows its model and its options.
class TextReader {
 public:
  // `model` must take text.
  static absl::StatusOr<TextReader> Create(const Model& model, const v1::TextOptions& options);

  const v1::TextModel& text_model() const { return *text_model_; }
  const Tokenizer& tokenizer() const { return *tokenizer_; }
  std::string_view prompt() const { return prompt_; }
  // What the request and the model ask of the tokenizer.
  const Tokenizer::Options& options() const { return options_; }
  int64_t max_tokens() const { return *options_.max_tokens; }

  // Puts the prompt before `text`. Fails if the tokens must be cut and the request forbids that.
  absl::StatusOr<Tokens> Read(std::string_view text, std::optional<std::string_view> pair,
                              const Tokenizer::Options& options) const;

  // How many of a text's first tokens count as its prompt's, in sentence-transformers' reckoning.
  absl::StatusOr<int64_t> CountPromptTokens() const;

 private:
  TextReader() = default;

  const v1::TextModel* text_model_ = nullptr;
  const Tokenizer* tokenizer_ = nullptr;
  std::string_view prompt_;
  Tokenizer::Options options_;
  bool may_cut_ = true;
};

}  // namespace kiln
