#include "core/optimizer/adagrad.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/ops/parallel.h"

namespace kiln::train {
namespace {

// The fewest elements that are worth waking a thread for.
constexpr int64_t kShare = 1 << 16;

// One parameter's part in a step.
struct Move {
  const Gradient* gradient;
  Rule rule;
  Peaks peaks = {};
};

Rule RuleFor(const v1::AdaGradConfig& config, double learning_rate, const Gradient& gradient) {
  // The time before this step is Burn's time - 1.
  const double decay = static_cast<double>(gradient.parameter->state.time) * config.lr_decay();
  Rule rule{.penalty = config.weight_decay().penalty(),
            .epsilon = config.epsilon(),
            .rate = static_cast<float>(learning_rate / (1 + decay))};
  const v1::AdaGradConfig::GradientClipping& clipping = config.grad_clipping();
  if (clipping.has_value()) rule.limit = clipping.value();
  if (clipping.has_norm()) {
    const auto norm = static_cast<float>(std::sqrt(gradient.received.squares));
    rule.scale = std::min(1.0F, clipping.norm() / (norm + FLT_MIN));
  }
  return rule;
}

// Whether bounds on the operands keep every result, and each value on the way to it, finite.
bool IsSurelyFinite(const Move& move) {
  // The margin covers rounding. A comparison with NaN, as from 0 * infinity, is false.
  constexpr double kSafe = FLT_MAX / 16;
  const Rule& rule = move.rule;
  const double weight = move.gradient->parameter->peaks.weight;
  const double clipped = std::min(move.gradient->received.peak * rule.scale, rule.limit);
  const double gradient = clipped + rule.penalty * weight;
  const double ratio = gradient / rule.epsilon;
  return rule.epsilon >= FLT_MIN && ratio < kSafe && weight + ratio * rule.rate < kSafe &&
         move.gradient->parameter->peaks.sum + gradient * gradient < kSafe;
}

// Computes each move, and records in it the peaks of its results.
void Pass(std::span<Move> moves, std::span<const int64_t> sizes, bool store, const Budget& budget) {
  budget.ForEachPiece(sizes, [&](size_t item, int64_t begin, int64_t end, int threads) {
    Move& move = moves[item];
    const float* gradient = move.gradient->received.values.values<float>().data();
    float* weight = move.gradient->parameter->weight.mutable_values<float>().data();
    float* sum = move.gradient->parameter->state.sum.mutable_values<float>().data();
    std::array<Peaks, Budget::kPiece / kShare> shares;
    ParallelFor(threads, (end - begin + kShare - 1) / kShare, [&](int64_t first, int64_t last) {
      const int64_t at = begin + first * kShare;
      shares[first] = Update(move.rule, store, gradient + at, weight + at, sum + at,
                             std::min(end, begin + last * kShare) - at);
    });
    for (const Peaks peaks : shares) move.peaks.Include(peaks);
  });
}

std::vector<int64_t> SizesOf(std::span<const Move> moves) {
  std::vector<int64_t> sizes;
  for (const Move& move : moves) sizes.push_back(move.gradient->received.values.elements());
  return sizes;
}

// An exception here would leave half a step, for a later call to publish.
void Commit(std::span<Move> moves, std::span<const int64_t> sizes, const Budget& budget) noexcept {
  Pass(moves, sizes, /*store=*/true, budget);
  for (const Move& move : moves) {
    Parameter& parameter = *move.gradient->parameter;
    parameter.peaks = move.peaks;
    parameter.has_state = true;
    ++parameter.state.time;
  }
}

}  // namespace

absl::Status Descend(const v1::AdaGradConfig& config, double learning_rate,
                     std::span<const Gradient> gradients, const Budget& budget) {
  std::vector<Move> moves;
  std::vector<Move> doubtful;
  for (const Gradient& gradient : gradients) {
    if (!std::isfinite(gradient.received.peak)) {
      return absl::InvalidArgumentError(
          absl::StrCat("the gradient of ", Quoted(gradient.parameter->path), " is not finite"));
    }
    moves.push_back({&gradient, RuleFor(config, learning_rate, gradient)});
    if (!IsSurelyFinite(moves.back())) doubtful.push_back(moves.back());
  }
  Pass(doubtful, SizesOf(doubtful), /*store=*/false, budget);
  for (const Move& move : doubtful) {
    if (std::isfinite(move.peaks.weight) && std::isfinite(move.peaks.sum)) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("the step would leave the ", std::isfinite(move.peaks.sum) ? "weight" : "sum",
                     " of ", Quoted(move.gradient->parameter->path), " not finite"));
  }
  ABSL_RETURN_IF_ERROR(budget.proceed());
  Commit(moves, SizesOf(moves), budget);
  return absl::OkStatus();
}

}  // namespace kiln::train
