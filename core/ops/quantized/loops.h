// The loops of the quantized ops that oneDNN cannot run, since it neither wraps, nor truncates, nor
// rounds halves away from zero. They are Highway kernels. Thread-safe.

#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "core/ops/quantized/range.h"
#include "core/tensor/dtype.h"

namespace kiln {

inline constexpr int kFractionBits = 11;

// The elements that FixedPointBatchNorm() takes at a time.
inline constexpr int kFixedPointStride = 64;

struct FixedPointTables {
  // What the codes stand for, and the same in fixed point, by code.
  Grid grid;
  std::array<int32_t, 256> inputs;
  // By channel, and then round again for another kFixedPointStride, so that a stride may start at
  // any channel.
  const int32_t* scales;
  const int32_t* offsets;
  // The low 16 bits of each of `scales`, over 16 zeros; or null if one of them needs more.
  const int32_t* short_scales;
  int64_t depth;
};

// result[i] = inputs[t[i]] * scales[c] / 2^kFractionBits + offsets[c], for i in [begin, end) and
// c = i % depth. The product and the sum wrap, and the quotient is truncated.
void FixedPointBatchNorm(const FixedPointTables& tables, const uint8_t* t, int32_t* result,
                         int64_t begin, int64_t end);

// The lowest and highest level in each column of `codes`, which are UINT8 or INT8, taken as rows of
// `width`. There must be at least one whole row; the last may be partial.
void ColumnExtremes(std::span<const uint8_t> codes, DType type, int64_t width, uint8_t* lowest,
                    uint8_t* highest);

// A multiple of `depth` that is a long enough row for that.
inline int64_t ScanWidth(int64_t depth) { return depth * (1 + 1023 / std::max<int64_t>(depth, 1)); }

// Always takes in 0.
struct Extent {
  float min = 0;
  float max = 0;
  bool finite = true;
};

// Widens `extent` to take in `x`.
void Extend(std::span<const float> x, Extent& extent);

// codes[i] = round(x[i] * scale) - shift in FP32, saturated to `type`, with halves rounded away
// from zero. Takes a NaN as 0, and returns whether there was one.
bool Encode(std::span<const float> x, float scale, float shift, DType type, std::byte* codes);

// y[i] = codes[i] * step + shift in FP32, rounded twice.
void Decode(const std::byte* codes, DType type, float step, float shift, std::span<float> y);

}  // namespace kiln
