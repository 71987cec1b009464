#include "core/optimizer/arithmetic.h"

#include <bit>

#include "core/ops/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/optimizer/arithmetic.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/ops/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::train::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using kiln::HWY_NAMESPACE::kLanes;
using kiln::HWY_NAMESPACE::kTag;

constexpr hn::ScalableTag<int32_t> kBitsTag;
using Vector = hn::Vec<decltype(kTag)>;
using Bits = hn::Vec<decltype(kBitsTag)>;

// Magnitudes order as their bits do, with NaN above infinity, whereas a float's Max() drops NaN.
HWY_INLINE Bits Raise(Bits peaks, Vector values) {
  return hn::Max(peaks, hn::BitCast(kBitsTag, hn::Abs(values)));
}

HWY_INLINE float Highest(Bits peaks) {
  constexpr int32_t kInfinity = 0x7f800000;
  return std::bit_cast<float>(std::min(hn::ReduceMax(kBitsTag, peaks), kInfinity));
}

float Peak(const float* values, int64_t count) {
  Bits peaks = hn::Zero(kBitsTag);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) peaks = Raise(peaks, hn::LoadU(kTag, values + i));
  if (i < count) peaks = Raise(peaks, hn::LoadN(kTag, values + i, count - i));
  return Highest(peaks);
}

double SumOfSquares(const float* values, int64_t count) {
  // A fixed number of partial sums, so that the order of the additions is the same everywhere.
  constexpr int64_t kParts = 16;
  constexpr hn::ScalableTag<double> kWide;
  constexpr hn::Rebind<float, decltype(kWide)> kNarrow;
  hn::Vec<decltype(kWide)> sums[kParts / hn::MaxLanes(kWide)];
  for (auto& sum : sums) sum = hn::Zero(kWide);
  int64_t i = 0;
  while (i + kParts <= count) {
    for (auto& sum : sums) {
      const auto value = hn::PromoteTo(kWide, hn::LoadU(kNarrow, values + i));
      sum = hn::MulAdd(value, value, sum);  // The product is exact, fused or not.
      i += hn::MaxLanes(kWide);
    }
  }
  double total = 0;
  for (const auto& sum : sums) {
    double lanes[hn::MaxLanes(kWide)];
    hn::StoreU(sum, kWide, lanes);
    for (const double lane : lanes) total += lane;
  }
  for (; i < count; ++i) total += static_cast<double>(values[i]) * values[i];
  return total;
}

// Unless `kAdjusts`, the rule must leave the gradient as it is.
template <bool kAdjusts>
HWY_INLINE void Advance(const Rule& rule, Vector g, Vector& weight, Vector& sum) {
  if constexpr (kAdjusts) {
    g = hn::Clamp(hn::Mul(g, hn::Set(kTag, rule.scale)), hn::Set(kTag, -rule.limit),
                  hn::Set(kTag, rule.limit));
    if (rule.penalty != 0) g = hn::Add(hn::Mul(weight, hn::Set(kTag, rule.penalty)), g);
  }
  sum = hn::Add(sum, hn::Mul(g, g));
  const Vector ratio = hn::Div(g, hn::Add(hn::Sqrt(sum), hn::Set(kTag, rule.epsilon)));
  weight = hn::Sub(weight, hn::Mul(ratio, hn::Set(kTag, rule.rate)));
}

// `rule` is a copy, so that the compiler knows that the stores leave it alone.
template <bool kAdjusts>
HWY_FLATTEN Peaks UpdateAll(const Rule rule, bool store, const float* gradient, float* weight,
                            float* sum, int64_t count) {
  // A page ahead, where the CPU's own prefetcher does not look.
  constexpr int64_t kAhead = 1024;
  constexpr int64_t kLineFloats = 16;
  Bits weight_peaks = hn::Zero(kBitsTag);
  Bits sum_peaks = hn::Zero(kBitsTag);
  int64_t i = 0;
  const auto step = [&](int64_t at) HWY_ATTR {
    Vector w = hn::LoadU(kTag, weight + at);
    Vector s = hn::LoadU(kTag, sum + at);
    Advance<kAdjusts>(rule, hn::LoadU(kTag, gradient + at), w, s);
    weight_peaks = Raise(weight_peaks, w);
    sum_peaks = Raise(sum_peaks, s);
    if (store) {
      hn::StoreU(w, kTag, weight + at);
      hn::StoreU(s, kTag, sum + at);
    }
  };
  for (; i + kLineFloats <= count; i += kLineFloats) {
    __builtin_prefetch(gradient + i + kAhead);
    __builtin_prefetch(weight + i + kAhead);
    __builtin_prefetch(sum + i + kAhead);
#pragma GCC unroll 4
    for (int64_t j = 0; j < kLineFloats; j += kLanes) step(i + j);
  }
  for (; i + kLanes <= count; i += kLanes) step(i);
  if (const int64_t rest = count - i; rest > 0) {
    Vector w = hn::LoadN(kTag, weight + i, rest);
    Vector s = hn::LoadN(kTag, sum + i, rest);
    Advance<kAdjusts>(rule, hn::LoadN(kTag, gradient + i, rest), w, s);
    // Without an epsilon, the lanes past the end are 0 / 0.
    weight_peaks = Raise(weight_peaks, hn::IfThenElseZero(hn::FirstN(kTag, rest), w));
    sum_peaks = Raise(sum_peaks, s);
    if (store) {
      hn::StoreN(w, kTag, weight + i, rest);
      hn::StoreN(s, kTag, sum + i, rest);
    }
  }
  return {Highest(weight_peaks), Highest(sum_peaks)};
}

Peaks Update(const Rule& rule, bool store, const float* gradient, float* weight, float* sum,
             int64_t count) {
  const bool adjusts = rule.scale != 1 || rule.limit != Rule().limit || rule.penalty != 0;
  return (adjusts ? UpdateAll<true> : UpdateAll<false>)(rule, store, gradient, weight, sum, count);
}

}  // namespace
}  // namespace kiln::train::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::train {
namespace {

HWY_EXPORT(Peak);
HWY_EXPORT(SumOfSquares);
HWY_EXPORT(Update);

}  // namespace

float Peak(std::span<const float> values) {
  return KILN_DISPATCH(Peak)(values.data(), std::ssize(values));
}

double SumOfSquares(std::span<const float> values) {
  return KILN_DISPATCH(SumOfSquares)(values.data(), std::ssize(values));
}

Peaks Update(const Rule& rule, bool store, const float* gradient, float* weight, float* sum,
             int64_t count) {
  return KILN_DISPATCH(Update)(rule, store, gradient, weight, sum, count);
}

}  // namespace kiln::train
#endif
