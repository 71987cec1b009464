// The vector loops of a resize. They work on integers, so every CPU gives the same bytes.

#pragma once

#include <cstdint>
#include <span>

namespace kiln {

// The bits of a weight's fraction.
inline constexpr int kResizeWeightBits = 22;
// Every length below is a multiple of this.
inline constexpr int64_t kResizeBlock = 16;

// `rows` holds rows of `length` bytes. Sets `out` to their weighted sum, rounded and clipped. The
// first weight is that of row `first`, and the last row is followed by row 0.
void BlendRows(std::span<const uint8_t> rows, int64_t length, int64_t first,
               std::span<const int32_t> weights, uint8_t* out);

// `from` is [rows, columns], and `to` becomes [columns, rows].
void TransposeBytes(const uint8_t* from, int64_t rows, int64_t columns, uint8_t* to);

}  // namespace kiln
