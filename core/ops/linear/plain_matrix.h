// A linear layer's weight as it was given, for the code that packs it.

#pragma once

#include <cmath>
#include <cstdint>

#include "absl/status/status.h"
#include "core/ops/interval.h"
#include "core/tensor/tensor.h"

namespace kiln::dense {

// Immutable.
class PlainMatrix {
 public:
  // `weight` is floats [inputs, outputs], or [outputs, inputs] if `transposed`, and not empty.
  PlainMatrix(const Tensor& weight, bool transposed);

  int64_t inputs() const { return wide_.shape()[transposed_ ? 1 : 0]; }
  int64_t outputs() const { return wide_.shape()[transposed_ ? 0 : 1]; }

  // Writes [inputs, outputs], with rows that lie `pitch` apart.
  void Read(Interval inputs, Interval outputs, float* to, int64_t pitch) const;

  // Writes one output's weights after Rotate(), for INT8. Fails unless they are all finite.
  absl::Status ReadRotated(int64_t output, float* to) const;

 private:
  const Tensor wide_;
  const bool transposed_;
};

// For a `value` within the range of a byte.
inline int8_t NearestByte(float value) {
  return static_cast<int8_t>(value + std::copysign(0.5F, value));
}

}  // namespace kiln::dense
