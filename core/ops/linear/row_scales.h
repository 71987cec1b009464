// Takes rows to bytes for oneDNN's INT8 matmul, and its sums back to FP32. Thread-safe. These are
// Highway kernels.

#pragma once

#include <cstdint>

namespace kiln::dense {

// A row's scale and its zero. Its values are (byte - zero) * scale.
inline constexpr int64_t kScalesOfRow = 2;

// Spreads the range of `x`, with 0, over the bytes. The scale is NaN unless all of `x` is finite.
void QuantizeRow(const float* x, int64_t count, uint8_t* bytes, float* scales);

// y = (sums - zero * totals) * scale * scales + bias + residual.
struct IntegerProducts {
  int64_t rows;
  int64_t columns;
  const int32_t* sums;      // [rows, columns], padded.
  const float* row_scales;  // [rows, kScalesOfRow].
  // For each column, padded: the sum of its quantized weights, their scale, and its bias.
  const float* totals;
  const float* scales;
  const float* bias;
  const float* residual;  // Null, or laid out like `y`, which it may be.
  float* y;
  int64_t pitch;
};
void DequantizeSums(const IntegerProducts& products);

}  // namespace kiln::dense
