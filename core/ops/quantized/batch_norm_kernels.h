// The kernels of quantized_batch_norm, one for each mode. Thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "core/ops/op.h"
#include "core/ops/quantized/range.h"

namespace kiln {

inline constexpr RangeNames kInputRange = {"t_min", "t_max"};

// A weight's values, one for each channel. Borrows its codes.
struct QuantizedVector {
  double operator[](int64_t channel) const {
    const int flip = type == DType::kInt8 ? 0x80 : 0;
    return grid.Value(codes[channel] ^ flip);
  }

  std::span<const uint8_t> codes;
  DType type;
  Grid grid;
};

// Checked: the vectors have t's type and one length, and variance plus epsilon is above 0.
struct QuantizedWeights {
  int64_t depth() const { return static_cast<int64_t>(mean.codes.size()); }

  QuantizedVector mean;
  QuantizedVector variance;
  QuantizedVector beta;
  // Absent unless scale_after_normalization is set.
  std::optional<QuantizedVector> gamma;
  float epsilon;
};

// ACCURATE. Without `output_range`, an 8-bit result has the range of its own values, and an INT32
// result that of all that the codes of t can reach, unless that is too coarse.
std::unique_ptr<Kernel> MakeAccurateKernel(const QuantizedWeights& weights,
                                           std::optional<Range> output_range);
void OutlineAccurateMemory(int64_t depth, Outline& outline);

// TENSORFLOW.
std::unique_ptr<Kernel> MakeFixedPointKernel(const QuantizedWeights& weights);
void OutlineFixedPointMemory(int64_t depth, Outline& outline);

}  // namespace kiln
