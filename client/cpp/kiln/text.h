// The settings of the Client's calls that take text. kiln/v1/text.proto says more of each.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kiln/v1/text.pb.h"

namespace kiln {

// How the server turns each text into tokens.
struct TextSettings {
  // The prefix: one of the model's prompts, or the prefix itself, which may be empty. At most one
  // of the two. Default: the model's default prompt.
  std::optional<std::string> prompt_name = {};
  std::optional<std::string> prompt = {};
  // If false, a text past the limit fails the call. Default: it is cut, except by Tokenize.
  std::optional<bool> truncate = {};
  // The end that is cut. Default: the model's.
  v1::TextModel::Side cut_side = v1::TextModel::SIDE_UNSPECIFIED;
  // A lower limit than the model's.
  std::optional<int64_t> max_tokens = {};
};

struct EmbedSettings {
  // Keeps the first values of each vector.
  std::optional<int32_t> dimensions = {};
  // Then scales it to length 1. A model that normalizes does so either way.
  bool normalize = false;
  TextSettings text = {};
};

struct RerankSettings {
  // Returns only the best texts. Default: all.
  std::optional<int32_t> top_k = {};
  // Default: as the model's own library gives them.
  v1::Scores scores = v1::SCORES_UNSPECIFIED;
  TextSettings text = {};
};

struct ClassifySettings {
  // Either none, or the second text of a pair for each text.
  std::vector<std::string> pairs = {};
  // Returns only the best labels of each text. Default: all.
  std::optional<int32_t> top_k = {};
  v1::Scores scores = v1::SCORES_UNSPECIFIED;
  TextSettings text = {};
};

struct TagSettings {
  v1::TagRequest::Aggregation aggregation = v1::TagRequest::SIMPLE;
  // Also returns what has the label "O".
  bool keep_outside = false;
  TextSettings text = {};
};

struct AnswerSettings {
  // The most answers for each passage. Default: 1.
  std::optional<int32_t> top_k = {};
  // Default: 15.
  std::optional<int32_t> max_answer_tokens = {};
  // Also scores the empty answer, which means that the passage has none.
  bool allow_no_answer = false;
  TextSettings text = {};
};

struct TokenizeSettings {
  // As in ClassifySettings.
  std::vector<std::string> pairs = {};
  bool add_special_tokens = true;
  TextSettings text = {};
};

}  // namespace kiln
