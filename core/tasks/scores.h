// Turns logits into scores, and ranks them. Thread-safe.

#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kiln/v1/text.pb.h"

namespace kiln {

using ScoreFunction = v1::TextModel::Activation;

// What gives the `wanted` scores of `count` logits, for a model whose library applies `own`. Never
// ACTIVATION_UNSPECIFIED.
absl::StatusOr<ScoreFunction> ChooseScores(v1::Scores wanted, ScoreFunction own, size_t count);

std::vector<float> ToScores(std::span<const float> logits, ScoreFunction function);

// The name of a logit.
std::string LabelOf(const v1::TextModel& model, int id);

// The positions of the `most` highest values, from the highest down. Of equals, the first is first.
std::vector<int> BestOf(std::span<const float> values, size_t most);

}  // namespace kiln
