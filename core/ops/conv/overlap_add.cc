#include "core/ops/conv/overlap_add.h"

#include <algorithm>

#include "core/ops/simd/dispatch.h"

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
static_assert(kFrameMultiple % kLanes == 0);

// Calls `emit(j, vector)` with each vector of the stretch of y that kStride neighbouring taps
// cover, without a gap, for one vector of frames. Taps from `taps` on count as zero.
template <int kStride, typename Emit>
HWY_INLINE void Interleave(const float* first_tap, int64_t taps, int64_t pitch, Emit emit) {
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
  for (int k = 0; k < kStride; ++k) emit(k * kLanes, v[k]);
}

HWY_INLINE void AddVector(Vector value, float* y) {
  hn::StoreU(hn::Add(hn::LoadU(Floats(), y), value), Floats(), y);
}

HWY_INLINE void AddRun(const float* values, int64_t count, float* y) {
  const Floats d;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) AddVector(hn::LoadU(d, values + i), y + i);
  if (const int64_t left = count - i; left > 0) {
    hn::StoreN(hn::Add(hn::LoadN(d, y + i, left), hn::LoadN(d, values + i, left)), d, y + i, left);
  }
}

// For a stride of kStride, and a dilation of 1 unless kStride is 1.
template <int kStride>
void AddInVectors(TapProducts products, Placement placement, OutputRows rows) {
  constexpr int64_t kStretch = kLanes * kStride;
  for (int64_t channel = 0; channel < products.channels; ++channel) {
    float* y = rows.data + channel * rows.pitch;
    for (int64_t k = 0; k < products.taps; k += kStride) {
      const float* tap = products.data + (channel * products.taps + k) * products.pitch;
      const int64_t taps = products.taps - k;
      const int64_t end = std::min(rows.window.end, placement.Position(products.frames, k));
      for (int64_t at = placement.Position(0, k); at < end; at += kStretch, tap += kLanes) {
        const Interval kept = {std::max(at, rows.window.begin), std::min(at + kStretch, end)};
        if (kept.size() == kStretch) {
          Interleave<kStride>(tap, taps, products.pitch,
                              [&](int64_t j, Vector v) HWY_ATTR { AddVector(v, y + at + j); });
        } else if (!kept.empty()) {
          HWY_ALIGN float stretch[kStretch];
          Interleave<kStride>(tap, taps, products.pitch, [&](int64_t j, Vector v) HWY_ATTR {
            hn::Store(v, Floats(), stretch + j);
          });
          AddRun(stretch + (kept.begin - at), kept.size(), y + kept.begin);
        }
      }
    }
  }
}

void AddOneByOne(TapProducts products, Placement placement, OutputRows rows) {
  const int64_t stride = placement.stride;
  for (int64_t channel = 0; channel < products.channels; ++channel) {
    float* y = rows.data + channel * rows.pitch;
    for (int64_t k = 0; k < products.taps; ++k) {
      const float* tap = products.data + (channel * products.taps + k) * products.pitch;
      const int64_t origin = placement.Position(0, k);
      const Interval frames = StepsInside(rows.window, origin, stride, {0, products.frames});
      HWY_UNROLL(4)
      for (int64_t i = frames.begin; i < frames.end; ++i) y[origin + i * stride] += tap[i];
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
