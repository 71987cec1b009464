#include "core/image/kernels.h"

// The same as in core/ops/simd/dispatch.h, since Highway has one choice of target for a program.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2)

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/image/kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// BlendRows(), for the `kBytes` bytes of each row from `column` on.
template <int64_t kBytes>
HWY_INLINE void BlendColumns(std::span<const uint8_t> rows, int64_t length, int64_t first,
                             std::span<const int32_t> weights, int64_t column, uint8_t* out) {
  constexpr hn::CappedTag<int32_t, kResizeBlock> kSums;
  constexpr hn::Rebind<uint8_t, decltype(kSums)> kSamples;
  constexpr int64_t kLanes = hn::MaxLanes(kSums);
  constexpr int64_t kVectors = kBytes / kLanes;
  hn::Vec<decltype(kSums)> sums[kVectors];
  HWY_UNROLL(12)
  for (int64_t i = 0; i < kVectors; ++i) sums[i] = hn::Set(kSums, 1 << (kResizeWeightBits - 1));
  size_t row = first * length;
  for (const int32_t weight : weights) {
    HWY_UNROLL(12)
    for (int64_t i = 0; i < kVectors; ++i) {
      const auto samples = hn::LoadU(kSamples, rows.data() + row + column + i * kLanes);
      sums[i] = hn::MulAdd(hn::PromoteTo(kSums, samples), hn::Set(kSums, weight), sums[i]);
    }
    row += length;
    if (row == rows.size()) row = 0;
  }
  HWY_UNROLL(12)
  for (int64_t i = 0; i < kVectors; ++i) {
    hn::StoreU(hn::DemoteTo(kSamples, hn::ShiftRight<kResizeWeightBits>(sums[i])), kSamples,
               out + column + i * kLanes);
  }
}

void BlendRows(std::span<const uint8_t> rows, int64_t length, int64_t first,
               std::span<const int32_t> weights, uint8_t* out) {
  int64_t column = 0;
  for (; column + 3 * kResizeBlock <= length; column += 3 * kResizeBlock) {
    BlendColumns<3 * kResizeBlock>(rows, length, first, weights, column, out);
  }
  for (; column < length; column += kResizeBlock) {
    BlendColumns<kResizeBlock>(rows, length, first, weights, column, out);
  }
}

HWY_INLINE void TransposeBlock(const uint8_t* from, int64_t from_pitch, uint8_t* to,
                               int64_t to_pitch) {
  constexpr hn::FixedTag<uint8_t, kResizeBlock> kRow;
  hn::Vec<decltype(kRow)> rounds[5][kResizeBlock];
  HWY_UNROLL(16)
  for (int i = 0; i < 16; ++i) rounds[0][i] = hn::LoadU(kRow, from + i * from_pitch);
  // A round rotates the eight bits of each byte's position by one, so four swap row and column.
  HWY_UNROLL(4)
  for (int r = 0; r < 4; ++r) {
    HWY_UNROLL(8)
    for (int i = 0; i < 8; ++i) {
      rounds[r + 1][2 * i] = hn::InterleaveLower(kRow, rounds[r][i], rounds[r][i + 8]);
      rounds[r + 1][2 * i + 1] = hn::InterleaveUpper(kRow, rounds[r][i], rounds[r][i + 8]);
    }
  }
  HWY_UNROLL(16)
  for (int i = 0; i < 16; ++i) hn::StoreU(rounds[4][i], kRow, to + i * to_pitch);
}

void TransposeBytes(const uint8_t* from, int64_t rows, int64_t columns, uint8_t* to) {
  for (int64_t y = 0; y < rows; y += kResizeBlock) {
    for (int64_t x = 0; x < columns; x += kResizeBlock) {
      TransposeBlock(from + y * columns + x, columns, to + x * rows + y, rows);
    }
  }
}

}  // namespace
}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(BlendRows);
HWY_EXPORT(TransposeBytes);

void BlendRows(std::span<const uint8_t> rows, int64_t length, int64_t first,
               std::span<const int32_t> weights, uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(BlendRows)(rows, length, first, weights, out);
}

void TransposeBytes(const uint8_t* from, int64_t rows, int64_t columns, uint8_t* to) {
  HWY_DYNAMIC_DISPATCH(TransposeBytes)(from, rows, columns, to);
}

}  // namespace kiln
#endif
