#include "core/ops/conv/overlap_add.h"

#include <algorithm>

#include "core/ops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/ops/conv/overlap_add.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr int64_t kLanes = hn::MaxLanes(Floats());

// Adds `frames` of one tap to `y`, where frame 0 lands on `origin`.
HWY_INLINE void AddTap(const float* tap, Interval frames, int64_t origin, int64_t stride,
                       Interval window, float* y) {
  if (frames.empty()) return;
  frames = StepsInside(window, origin, stride, frames);
  HWY_UNROLL(4)
  for (int64_t i = frames.begin; i < frames.end; ++i) y[origin + i * stride] += tap[i];
}

// Adds a vector of frames from each of kStride neighbouring taps, which between them cover a
// stretch of `y` without a gap. Taps from `taps` on count as zero.
template <int kStride>
HWY_INLINE void AddInterleaved(const float* first_tap, int64_t taps, int64_t pitch, float* y) {
  const Floats d;
  Vector v[kStride];
  HWY_UNROLL(8)
  for (int k = 0; k < kStride; ++k) {
    v[k] = k < taps ? hn::LoadU(d, first_tap + k * pitch) : hn::Zero(d);
  }
  // log2(kStride) perfect shuffles make a transposition.
  HWY_UNROLL(4)
  for (int round = 1; round < kStride; round *= 2) {
    Vector shuffled[kStride];
    HWY_UNROLL(4)
    for (int k = 0; k < kStride / 2; ++k) {
      shuffled[2 * k] = hn::InterleaveWholeLower(d, v[k], v[k + kStride / 2]);
      shuffled[2 * k + 1] = hn::InterleaveWholeUpper(d, v[k], v[k + kStride / 2]);
    }
    HWY_UNROLL(8)
    for (int k = 0; k < kStride; ++k) v[k] = shuffled[k];
  }
  HWY_UNROLL(8)
  for (int k = 0; k < kStride; ++k) {
    hn::StoreU(hn::Add(hn::LoadU(d, y + k * kLanes), v[k]), d, y + k * kLanes);
  }
}

// For a stride of kStride, and a dilation of 1 unless kStride is 1.
template <int kStride>
void AddInVectors(TapProducts products, Placement placement, OutputRows rows) {
  const Interval whole_strides = {rows.window.begin, rows.window.end - (kStride - 1)};
  for (int64_t channel = 0; channel < products.channels; ++channel) {
    float* y = rows.data + channel * rows.pitch;
    for (int64_t k = 0; k < products.taps; k += kStride) {
      const float* tap = products.data + (channel * products.taps + k) * products.pitch;
      const int64_t taps = std::min<int64_t>(kStride, products.taps - k);
      const int64_t origin = placement.Position(0, k);
      const Interval inside = StepsInside(whole_strides, origin, kStride, {0, products.frames});
      const int64_t first = std::min(inside.begin, products.frames);
      int64_t i = first;
      for (; i + kLanes <= inside.end; i += kLanes) {
        AddInterleaved<kStride>(tap + i, taps, products.pitch, y + (origin + i * kStride));
      }
      for (int64_t j = 0; j < taps; ++j, tap += products.pitch) {
        AddTap(tap, {0, first}, origin + j, kStride, rows.window, y);
        AddTap(tap, {i, products.frames}, origin + j, kStride, rows.window, y);
      }
    }
  }
}

void AddOneByOne(TapProducts products, Placement placement, OutputRows rows) {
  for (int64_t channel = 0; channel < products.channels; ++channel) {
    for (int64_t k = 0; k < products.taps; ++k) {
      AddTap(products.data + (channel * products.taps + k) * products.pitch, {0, products.frames},
             placement.Position(0, k), placement.stride, rows.window,
             rows.data + channel * rows.pitch);
    }
  }
}

void AddProducts(const TapProducts& products, const Placement& placement, const OutputRows& rows) {
  if (placement.stride == 1) return AddInVectors<1>(products, placement, rows);
  if (placement.dilation == 1) {
    if (placement.stride == 2) return AddInVectors<2>(products, placement, rows);
    if (placement.stride == 4) return AddInVectors<4>(products, placement, rows);
    if (placement.stride == 8) return AddInVectors<8>(products, placement, rows);
  }
  AddOneByOne(products, placement, rows);
}

void FillRows(const float* bias, int64_t channels, OutputRows rows) {
  const Floats d;
  for (int64_t channel = 0; channel < channels; ++channel) {
    float* y = rows.data + channel * rows.pitch;
    const Vector value = hn::Set(d, bias[channel]);
    int64_t i = rows.window.begin;
    for (; i + kLanes <= rows.window.end; i += kLanes) hn::StoreU(value, d, y + i);
    if (i < rows.window.end) hn::StoreN(value, d, y + i, rows.window.end - i);
  }
}

}  // namespace
}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(AddProducts);
HWY_EXPORT(FillRows);

void FillWithBias(const float* bias, int64_t channels, const OutputRows& rows) {
  KILN_DISPATCH(FillRows)(bias, channels, rows);
}

void OverlapAdd(const TapProducts& products, const Placement& placement, const OutputRows& rows) {
  KILN_DISPATCH(AddProducts)(products, placement, rows);
}

}  // namespace kiln
#endif
