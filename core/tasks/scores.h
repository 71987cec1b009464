// Turns logits into scores, and ranks them. Thread-safe.

#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/errors/invalid.h"
#include "kiln/v1/text.pb.h"

namespace kiln {

using ScoreFunction = v1::TextModel::Activation;

// What gives the `wanted` scores of `count` logits, for a model whose library applies `own`. Never
// ACTIVATION_UNSPECIFIED.
absl::StatusOr<ScoreFunction> ChooseScores(v1::Scores wanted, ScoreFunction own, size_t count);

std::vector<float> ToScores(std::span<const float> logits, ScoreFunction function);

// The name of a logit of a model that takes text. One that has none gets its index after this.
inline constexpr std::string_view kUnnamedLabel = "LABEL_";
std::string LabelOf(const v1::TextModel& model, int id);

// For a request that has `top_k`.
template <typename Question>
absl::Status CheckTopK(const Question& request) {
  if (!request.has_top_k() || request.top_k() > 0) return absl::OkStatus();
  return Invalid("top_k must be at least 1, but is ", request.top_k());
}

// The positions of the `most` highest values, from the highest down. Of equals, the first is first.
std::vector<int> BestOf(std::span<const float> values, size_t most);

}  // namespace kiln
