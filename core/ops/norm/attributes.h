// What the five norms' messages have in common, with the defaults filled in.

#pragma once

#include <cmath>
#include <cstdint>

#include "core/ops/norm/arithmetic.h"

namespace kiln::norm {

// Numbered as kiln.v1.PropKind is, so that the kernels need no protobuf.
enum class Kind : uint8_t { kInference, kTraining, kBackward, kBackwardData };

struct Attributes {
  template <typename Message>
  static Attributes From(const Message& op) {
    Attributes norm;
    norm.epsilon = op.has_epsilon() ? op.epsilon() : 1e-5F;
    norm.kind = static_cast<Kind>(op.prop_kind());
    norm.use_global_stats = op.use_global_stats();
    norm.takes_gamma = !op.has_affine() || op.affine();
    if constexpr (requires { op.bias(); }) {
      norm.takes_beta = norm.takes_gamma && (!op.has_bias() || op.bias());
    }
    if constexpr (requires { op.epsilon_outside_sqrt(); }) {
      norm.epsilon_outside_sqrt = op.epsilon_outside_sqrt();
    }
    if constexpr (requires { op.variance_from_sqrt(); }) {
      norm.variance_from_sqrt = op.variance_from_sqrt();
    }
    return norm;
  }

  bool backward() const { return kind == Kind::kBackward || kind == Kind::kBackwardData; }

  double SquaredDivisor(double variance) const {
    if (!epsilon_outside_sqrt) return variance + epsilon;
    const double divisor = std::sqrt(variance) + epsilon;
    return divisor * divisor;
  }

  // The slope of SquaredDivisor(), which scales the gradient through the variance. Where it would
  // be infinite all the elements are equal, and that gradient is 0.
  double DivisorSlope(double variance) const {
    return epsilon_outside_sqrt && variance > 0 ? 1 + epsilon / std::sqrt(variance) : 1;
  }

  // x -> (x - mean) / divisor. Equal elements become 0 even if epsilon is 0 too.
  Affine Normalizer(Statistics statistics) const {
    const double divisor = std::sqrt(SquaredDivisor(statistics.variance));
    const double scale = divisor == 0 ? 0 : 1 / divisor;
    const auto center = static_cast<float>(statistics.mean);
    return {center, static_cast<float>(scale),
            static_cast<float>((center - statistics.mean) * scale)};
  }

  float epsilon = 0;
  Kind kind = Kind::kInference;
  bool use_global_stats = false;
  bool epsilon_outside_sqrt = false;
  bool variance_from_sqrt = false;
  bool takes_gamma = false;
  bool takes_beta = false;
  // False if no mean is subtracted, and the variance is the mean of the squares.
  bool centered = true;
  // Whether the global statistics are the weights running_mean and running_var, and not inputs.
  bool running = false;
};

}  // namespace kiln::norm
