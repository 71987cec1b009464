#include "core/tasks/scores.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_cat.h"

namespace kiln {

absl::StatusOr<ScoreFunction> ChooseScores(v1::Scores wanted, ScoreFunction own, size_t count) {
  if (!v1::Scores_IsValid(wanted)) {
    return Invalid("scores must be RAW or PROBABILITIES, but is ", wanted);
  }
  if (wanted == v1::RAW) return v1::TextModel::IDENTITY;
  const bool by_count = own == v1::TextModel::ACTIVATION_UNSPECIFIED ||
                        (own == v1::TextModel::IDENTITY && wanted == v1::PROBABILITIES);
  if (!by_count) return own;
  return count == 1 ? v1::TextModel::SIGMOID : v1::TextModel::SOFTMAX;
}

std::vector<float> ToScores(std::span<const float> logits, ScoreFunction function) {
  std::vector<float> scores(logits.begin(), logits.end());
  if (function == v1::TextModel::SIGMOID) {
    for (float& score : scores) score = 1 / (1 + std::exp(-double{score}));
  } else if (function == v1::TextModel::SOFTMAX && !scores.empty()) {
    const double highest = std::ranges::max(logits);
    double sum = 0;
    for (float& score : scores) {
      score = std::exp(score - highest);
      sum += score;
    }
    for (float& score : scores) score /= sum;
  }
  return scores;
}

std::string LabelOf(const v1::TextModel& model, int id) {
  return id < model.labels_size() ? model.labels(id) : absl::StrCat(kUnnamedLabel, id);
}

std::vector<int> BestOf(std::span<const float> values, size_t most) {
  std::vector<int> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  const auto end = order.begin() + std::min(most, order.size());
  std::partial_sort(order.begin(), end, order.end(), [&](int a, int b) {
    return values[a] > values[b] || (values[a] == values[b] && a < b);
  });
  return {order.begin(), end};
}

}  // namespace kiln
