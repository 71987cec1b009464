#include "core/ops/linear/row_scales.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/ops/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/ops/linear/row_scales.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/ops/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {
namespace {

using dense::IntegerProducts;
using dense::kScalesOfRow;

void QuantizeOneRow(const float* x, int64_t count, uint8_t* bytes, float* scales) {
  constexpr float kLargestByte = UINT8_MAX;
  Floats least = All(0);
  Floats most = All(0);
  Floats nan_unless_finite = All(0);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats values = LoadUpTo(x + i, count - i);
    least = hn::Min(least, values);
    most = hn::Max(most, values);
    nan_unless_finite = hn::MulAdd(values, All(0), nan_unless_finite);
  }
  if (!hn::AllFalse(kTag, hn::IsNaN(nan_unless_finite))) {
    std::fill_n(bytes, count, 0);
    scales[0] = std::numeric_limits<float>::quiet_NaN();
    scales[1] = 0;
    return;
  }
  const float lowest = hn::ReduceMin(kTag, least);
  const float scale = std::max(hn::ReduceMax(kTag, most) / kLargestByte - lowest / kLargestByte,
                               std::numeric_limits<float>::min());
  const float zero = std::nearbyint(-lowest / scale);
  const hn::Rebind<uint8_t, Tag> narrow;
  const Floats inverse = All(1 / scale);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats steps = hn::MulAdd(LoadUpTo(x + i, count - i), inverse, All(zero));
    const auto rounded = hn::DemoteTo(narrow, hn::NearestInt(hn::Min(steps, All(kLargestByte))));
    if (HWY_LIKELY(count - i >= kLanes)) {
      hn::StoreU(rounded, narrow, bytes + i);
    } else {
      hn::StoreN(rounded, narrow, bytes + i, count - i);
    }
  }
  scales[0] = scale;
  scales[1] = zero;
}

void DequantizeTile(const IntegerProducts& given) {
  // A copy, which the stores cannot be taken to change.
  const IntegerProducts tile = given;
  for (int64_t row = 0; row < tile.rows; ++row) {
    // A small scale comes before the column's and a large one after, so only y itself can overflow.
    const float scale = tile.row_scales[row * kScalesOfRow];
    const Floats early = All(std::min(scale, 1.0F));
    const Floats late = All(std::max(scale, 1.0F));
    const Floats zero = All(tile.row_scales[row * kScalesOfRow + 1]);
    const int32_t* sums = tile.sums + row * tile.columns;
    float* y = tile.y + row * tile.pitch;
    for (int64_t i = 0; i < tile.columns; i += kLanes) {
      Floats value = hn::ConvertTo(kTag, hn::LoadU(hn::RebindToSigned<Tag>(), sums + i));
      value = hn::NegMulAdd(zero, hn::LoadU(kTag, tile.totals + i), value);
      value = hn::MulAdd(hn::Mul(hn::Mul(value, early), hn::LoadU(kTag, tile.scales + i)), late,
                         hn::LoadU(kTag, tile.bias + i));
      if (tile.residual != nullptr) {
        value = hn::Add(value, LoadUpTo(tile.residual + row * tile.pitch + i, tile.columns - i));
      }
      StoreUpTo(value, y + i, tile.columns - i);
    }
  }
}

}  // namespace
}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(QuantizeOneRow);
HWY_EXPORT(DequantizeTile);

void dense::QuantizeRow(const float* x, int64_t count, uint8_t* bytes, float* scales) {
  KILN_DISPATCH(QuantizeOneRow)(x, count, bytes, scales);
}

void dense::DequantizeSums(const IntegerProducts& products) {
  KILN_DISPATCH(DequantizeTile)(products);
}

}  // namespace kiln
#endif
