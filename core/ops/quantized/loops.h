// The loops of the quantized ops. They are Highway kernels, since oneDNN neither wraps, nor
// truncates, nor rounds halves away from zero. Thread-safe.

#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <span>
#include <utility>

#include "core/ops/quantized/range.h"
#include "core/tensor/dtype.h"

namespace kiln {

inline constexpr int kFractionBits = 11;

// The elements that FixedPointBatchNorm() and FollowLines() take at a time.
inline constexpr int kCodeStride = 64;

// The fewest elements that are worth a thread in those two.
inline constexpr int64_t kCodesPerTask = 1 << 18;

// The elements [begin, end) of a tensor.
struct CodeRun {
  int64_t begin;
  int64_t end;
  // Whether an INT32 result may be written past the caches.
  bool stream;
};

// A channel's scale and offset in the form that takes fewest instructions.
//
// The input is held as 0x4B400000 + input, whose low half is the input as 16 bits, and whose high
// half is 0x4B40 less 1 if it is negative. One multiply-add of 16-bit pairs then gives the product,
// and from the high half what makes a shift of a negative product truncate.
struct ShortChannel {
  // Nothing unless the scale has 16 bits, and the offset leaves room in 32 for any such product.
  static std::optional<ShortChannel> Of(int32_t scale, int32_t offset) {
    if (!std::in_range<int16_t>(scale) || std::abs(int64_t{offset}) >= (1 << 19) - 1) return {};
    constexpr int32_t kFraction = (1 << kFractionBits) - 1;
    const int32_t high = scale < 0 ? kFraction : -kFraction;
    return ShortChannel{high * 0x10000 + (scale & 0xFFFF),
                        offset * (kFraction + 1) + std::max(high, 0) - high * 0x4B40};
  }

  int32_t factors;
  int32_t addend;
};

struct FixedPointTables {
  // What the codes stand for, and the same in fixed point, by code.
  Grid grid;
  std::array<int32_t, 256> inputs;
  // By channel, and then round again for another kCodeStride, so that a stride may start at
  // any channel.
  const int32_t* scales;
  const int32_t* offsets;
  // The same as ShortChannels; or null if a channel has no such form.
  const int32_t* short_factors;
  const int32_t* short_addends;
  int64_t depth;
};

// result[i] = inputs[t[i]] * scales[c] / 2^kFractionBits + offsets[c], for i in `run` and
// c = i % depth. The product and the sum wrap, and the quotient is truncated.
void FixedPointBatchNorm(const FixedPointTables& tables, const uint8_t* t, int32_t* result,
                         CodeRun run);

struct LineTables {
  // UINT8 or INT8.
  DType from;
  // One of those, or INT32.
  DType to;
  // By channel, and then round again for another kCodeStride. Null `centers`, which are faster,
  // stand for zeros. An 8-bit result needs them null.
  const float* centers;
  const float* slopes;
  const float* offsets;
  int64_t depth;
};

// (t[i] - centers[c]) * slopes[c] + offsets[c] in FP32, for i in `run` and c = i % depth. Truncated
// and saturated, that is the code of an INT32 result[i]. It is the level of an 8-bit one, and must
// then be within 2^31 of 0.
void FollowLines(const LineTables& tables, const std::byte* t, std::byte* result, CodeRun run);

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
