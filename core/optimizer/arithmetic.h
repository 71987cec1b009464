// AdaGrad's loops over FP32 elements. Thread-safe. Each element is rounded as Burn rounds it, and
// alike on every instruction set.

#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>

namespace kiln::train {

// The largest magnitude. It is infinite if any value is not finite.
float Peak(std::span<const float> values);

double SumOfSquares(std::span<const float> values);

// One step of one parameter:
//
//   g = clamp(gradient * scale, -limit, limit) + penalty * weight
//   sum += g * g
//   weight -= g / (sqrt(sum) + epsilon) * rate
struct Rule {
  float scale = 1;
  float limit = std::numeric_limits<float>::infinity();
  float penalty = 0;
  float epsilon = 0;
  float rate = 0;
};

// Each is a Peak().
struct Peaks {
  void Include(Peaks other) {
    weight = std::max(weight, other.weight);
    sum = std::max(sum, other.sum);
  }

  float weight = 0;
  float sum = 0;
};

// Returns the peaks of the results, which it writes over `weight` and `sum` if `store` is set. The
// gradient must be finite.
Peaks Update(const Rule& rule, bool store, const float* gradient, float* weight, float* sum,
             int64_t count);

}  // namespace kiln::train
