#include "core/ops/simd/transpose.h"

#include <algorithm>

#include "core/ops/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/ops/simd/transpose.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/ops/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {
namespace {

// Four floats from `from`, then four from the row four below, and so on to fill the vector.
template <typename VectorTag>
HWY_INLINE hn::Vec<VectorTag> LoadEveryFourthRow(VectorTag tag, const float* from, int64_t pitch) {
  constexpr int64_t kRows = hn::MaxLanes(VectorTag());
  if constexpr (kRows == 4) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<VectorTag> half;
    return hn::Combine(tag, LoadEveryFourthRow(half, from + kRows / 2 * pitch, pitch),
                       LoadEveryFourthRow(half, from, pitch));
  }
}

// Four columns of as many rows as `tag` has lanes. No shuffle leaves its group of four lanes, since
// those that do are slow.
template <bool kScales, typename VectorTag>
HWY_INLINE void TransposeFourColumns(VectorTag tag, const float* from, int64_t from_pitch,
                                     float* to, int64_t to_pitch, float factor) {
  const auto load = [&](int row) HWY_ATTR {
    const auto values = LoadEveryFourthRow(tag, from + row * from_pitch, from_pitch);
    return kScales ? hn::Mul(values, hn::Set(tag, factor)) : values;
  };
  const auto a = load(0);
  const auto b = load(1);
  const auto c = load(2);
  const auto d = load(3);
  const auto ac_low = hn::InterleaveLower(tag, a, c);
  const auto ac_high = hn::InterleaveUpper(tag, a, c);
  const auto bd_low = hn::InterleaveLower(tag, b, d);
  const auto bd_high = hn::InterleaveUpper(tag, b, d);
  hn::StoreU(hn::InterleaveLower(tag, ac_low, bd_low), tag, to);
  hn::StoreU(hn::InterleaveUpper(tag, ac_low, bd_low), tag, to + to_pitch);
  hn::StoreU(hn::InterleaveLower(tag, ac_high, bd_high), tag, to + 2 * to_pitch);
  hn::StoreU(hn::InterleaveUpper(tag, ac_high, bd_high), tag, to + 3 * to_pitch);
}

// Whole vectors first, then squares of 4, then single elements.
template <bool kScales>
HWY_INLINE void TransposeAs(const float* from, int64_t from_pitch, int64_t rows, int64_t columns,
                            float* to, int64_t to_pitch, const TransposeOptions& options) {
  const float factor = options.factor;
  const int64_t from_ahead = options.from_ahead;
  const int64_t to_ahead = options.to_ahead;
  const int64_t whole_columns = columns / 4 * 4;
  int64_t row = rows / kLanes * kLanes;
  // A cache line's worth of columns at a time, so that each row of the target is written in order.
  for (int64_t first = 0; first < whole_columns; first += 16) {
    const int64_t end = std::min(first + 16, whole_columns);
    for (int64_t top = 0; top < row; top += kLanes) {
      for (int64_t column = first; column < end; column += 4) {
        const float* source = from + top * from_pitch + column;
        float* target = to + column * to_pitch + top;
        // Into the second cache: rows a power of two apart would push each other out of the first.
        for (int i = 0; from_ahead != 0 && i < 4; ++i) {
          __builtin_prefetch(source + from_ahead + (column % kLanes + i) * from_pitch, 0, 2);
          __builtin_prefetch(target + to_ahead + i * to_pitch, 0, 2);
        }
        TransposeFourColumns<kScales>(kTag, source, from_pitch, target, to_pitch, factor);
      }
    }
  }
  for (; row + 4 <= rows; row += 4) {
    for (int64_t column = 0; column < whole_columns; column += 4) {
      TransposeFourColumns<kScales>(hn::FixedTag<float, 4>(), from + row * from_pitch + column,
                                    from_pitch, to + column * to_pitch + row, to_pitch, factor);
    }
  }
  const auto move = [&](int64_t i, int64_t j) {
    const float value = from[i * from_pitch + j];
    to[j * to_pitch + i] = kScales ? value * factor : value;
  };
  for (int64_t column = whole_columns; column < columns; ++column) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < row; ++i) move(i, column);
  }
  for (; row < rows; ++row) {
#pragma GCC unroll 4
    for (int64_t column = 0; column < columns; ++column) move(row, column);
  }
}

void TransposeMatrix(const float* from, int64_t from_pitch, int64_t rows, int64_t columns,
                     float* to, int64_t to_pitch, const TransposeOptions& options) {
  // Multiplying by 1 would change the bits of some NaNs.
  if (options.factor == 1)
    return TransposeAs<false>(from, from_pitch, rows, columns, to, to_pitch, options);
  TransposeAs<true>(from, from_pitch, rows, columns, to, to_pitch, options);
}

}  // namespace
}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(TransposeMatrix);

void Transpose(const float* from, int64_t from_pitch, int64_t rows, int64_t columns, float* to,
               int64_t to_pitch, const TransposeOptions& options) {
  KILN_DISPATCH(TransposeMatrix)(from, from_pitch, rows, columns, to, to_pitch, options);
}

}  // namespace kiln
#endif
