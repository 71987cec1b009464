#include "core/ops/norm/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "core/ops/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/ops/norm/arithmetic.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/ops/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::norm::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using kiln::HWY_NAMESPACE::kLanes;
using kiln::HWY_NAMESPACE::kTag;

using Vector = hn::Vec<decltype(kTag)>;

HWY_INLINE Vector Splat(double value) { return hn::Set(kTag, static_cast<float>(value)); }

HWY_INLINE Vector Evaluate(Affine f, Vector x) {
  return hn::MulAdd(hn::Sub(x, hn::Set(kTag, f.center)), hn::Set(kTag, f.scale),
                    hn::Set(kTag, f.shift));
}

// Asks for what lies a page beyond `at`. The CPU's own prefetcher stops at the end of a page, and
// while a loop works on data that is already cached.
HWY_INLINE void FetchAhead(const float* at) { __builtin_prefetch(at + 1024); }

// out = formula(in...). Whole vectors at the two ends overlap the aligned ones between them, which
// is faster than masking. They are computed first, since `out` may be an input. With
// `kFetched` above 0, that many of the inputs and the output are fetched ahead.
template <int kFetched = 0, typename Formula, typename... Float>
HWY_INLINE void Map(float* out, int64_t count, Formula formula, const Float*... in) {
  if (count < kLanes) return hn::StoreN(formula(hn::LoadN(kTag, in, count)...), kTag, out, count);
  const int64_t end = count - kLanes;
  const Vector first = formula(hn::LoadU(kTag, in)...);
  const Vector last = formula(hn::LoadU(kTag, in + end)...);
  const int64_t misalignment = reinterpret_cast<uintptr_t>(out) / sizeof(float) % kLanes;
#pragma GCC unroll 2
  for (int64_t i = kLanes - misalignment; i < end; i += kLanes) {
    hn::StoreU(formula(hn::LoadU(kTag, in + i)...), kTag, out + i);
    if constexpr (kFetched > 0) {
      int input = 0;
      ((input++ < kFetched ? FetchAhead(in + i) : void()), ...);
      FetchAhead(out + i);
    }
  }
  hn::StoreU(first, kTag, out);
  hn::StoreU(last, kTag, out + end);
}

// The sums of a - a_origin, and of that times f(b), in FP32.
template <bool kFetch = false, typename Factor>
HWY_INLINE std::pair<double, double> SumAndDot(const float* a, float a_origin, const float* b,
                                               Factor f, int64_t count) {
  constexpr int kChains = 4;  // Enough to hide the latency of an addition.
  const Vector origin = hn::Set(kTag, a_origin);
  Vector sums[kChains] = {};
  Vector dots[kChains] = {};
  const auto add = [&](int chain, Vector a_part, Vector b_part) HWY_ATTR {
    const Vector term = hn::Sub(a_part, origin);
    sums[chain] = hn::Add(sums[chain], term);
    dots[chain] = hn::MulAdd(term, f(b_part), dots[chain]);
  };
  int64_t i = 0;
  while (i + kChains * kLanes <= count) {
#pragma GCC unroll kChains
    for (int chain = 0; chain < kChains; ++chain, i += kLanes) {
      add(chain, hn::LoadU(kTag, a + i), hn::LoadU(kTag, b + i));
      if constexpr (kFetch) FetchAhead(a + i);
    }
  }
  for (; i + kLanes <= count; i += kLanes) add(0, hn::LoadU(kTag, a + i), hn::LoadU(kTag, b + i));
  if (i < count) {
    add(1, hn::LoadNOr(origin, kTag, a + i, count - i),
        hn::LoadNOr(hn::Set(kTag, b[0]), kTag, b + i, count - i));
  }
  const auto total = [](const Vector* v) HWY_ATTR {
    return hn::ReduceSum(kTag, hn::Add(hn::Add(v[0], v[1]), hn::Add(v[2], v[3])));
  };
  return {total(sums), total(dots)};
}

// The sums of x - origin and of its square.
HWY_NOINLINE std::pair<double, double> SumInFp64(const float* x, int64_t count, float origin) {
  double sum = 0;
  double squares = 0;
#pragma omp simd reduction(+ : sum, squares)
  for (int64_t i = 0; i < count; ++i) {
    const double term = static_cast<double>(x[i]) - origin;
    sum += term;
    squares += term * term;
  }
  return {sum, squares};
}

// One pass. If `kCentered`, it measures from the first element, so that a large mean cancels before
// it is squared.
template <bool kCentered>
HWY_INLINE Statistics MeasureRun(const float* x, int64_t count) {
  const float origin = kCentered ? x[0] : 0;
  const double share = 1.0 / count;
  auto [sum, squares] = SumAndDot</*kFetch=*/true>(
      x, origin, x, [&](Vector v) HWY_ATTR { return hn::Sub(v, hn::Set(kTag, origin)); }, count);
  if (!kCentered) sum = 0;
  // Again in FP64 if the squares left FP32's range, or the first element is over 3 deviations out.
  if (HWY_UNLIKELY(!std::isfinite(squares) || squares < 1e-25 ||
                   (kCentered && sum * sum * share > 0.9 * squares))) {
    std::tie(sum, squares) = SumInFp64(x, count, origin);
  }
  if (!kCentered) return {0, squares * share};
  const double offset = sum * share;
  return {origin + offset, squares * share - offset * offset};
}

void Measure(const float* x, int64_t length, bool centered, std::span<Statistics> runs) {
  for (size_t i = 0; i < runs.size(); ++i, x += length) {
    runs[i] = centered ? MeasureRun<true>(x, length) : MeasureRun<false>(x, length);
  }
}

void Apply(Affine f, const float* gamma, const float* beta, const float* x, float* y,
           int64_t count) {
  const auto plain = [f](Vector v) HWY_ATTR { return Evaluate(f, v); };
  const auto scaled = [=](Vector v, Vector g) HWY_ATTR { return hn::Mul(plain(v), g); };
  const auto shifted = [=](Vector v, Vector b) HWY_ATTR { return hn::Add(plain(v), b); };
  const auto both = [=](Vector v, Vector g, Vector b)
                        HWY_ATTR { return hn::MulAdd(plain(v), g, b); };
  if (gamma != nullptr && beta != nullptr) return Map(y, count, both, x, gamma, beta);
  if (gamma != nullptr) return Map(y, count, scaled, x, gamma);
  if (beta != nullptr) return Map(y, count, shifted, x, beta);
  Map(y, count, plain, x);
}

void ApplyToPlanes(const Affines& f, int64_t first, int64_t planes, int64_t length, const float* x,
                   float* y) {
  for (int64_t c = first; c < first + planes; ++c, x += length, y += length) {
    const Affine plane = f[c];
    Map<1>(y, length, [plane](Vector v) HWY_ATTR { return Evaluate(plane, v); }, x);
  }
}

void ApplyInTurn(const Affines& f, const float* x, float* y, int64_t count) {
  const auto formula = [](Vector v, Vector center, Vector scale, Vector shift)
                           HWY_ATTR { return hn::MulAdd(hn::Sub(v, center), scale, shift); };
  const int64_t channels = std::ssize(f.center);
  for (int64_t i = 0; i < count; i += channels) {
    Map<1>(y + i, std::min(channels, count - i), formula, x + i, f.center.data(), f.scale.data(),
           f.shift.data());
  }
}

GradientSums SumRowGradient(Affine h, const float* gamma, const float* x, const float* dy,
                            float* diff_gamma, float* diff_beta, int64_t count) {
  Vector sum = hn::Zero(kTag);
  Vector dot = hn::Zero(kTag);
  const auto add = [&](int64_t i, Vector normalized, auto load, auto store) HWY_ATTR {
    const Vector dy_part = load(dy + i);
    const Vector scaled = hn::Mul(dy_part, load(gamma + i));
    sum = hn::Add(sum, scaled);
    dot = hn::MulAdd(scaled, normalized, dot);
    store(hn::MulAdd(dy_part, normalized, load(diff_gamma + i)), diff_gamma + i);
    store(hn::Add(dy_part, load(diff_beta + i)), diff_beta + i);
  };
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    add(
        i, Evaluate(h, hn::LoadU(kTag, x + i)),
        [](const float* from) HWY_ATTR { return hn::LoadU(kTag, from); },
        [](Vector v, float* to) HWY_ATTR { hn::StoreU(v, kTag, to); });
  }
  if (const size_t left = count - i; left > 0) {
    add(
        i, Evaluate(h, hn::LoadNOr(hn::Set(kTag, h.center), kTag, x + i, left)),
        [left](const float* from) HWY_ATTR { return hn::LoadN(kTag, from, left); },
        [left](Vector v, float* to) HWY_ATTR { hn::StoreN(v, kTag, to, left); });
  }
  return {hn::ReduceSum(kTag, sum), hn::ReduceSum(kTag, dot)};
}

GradientSums SumGradient(Affine h, const float* x, const float* dy, int64_t count) {
  const auto [sum, dot] =
      SumAndDot(dy, 0, x, [h](Vector v) HWY_ATTR { return Evaluate(h, v); }, count);
  return {sum, dot};
}

HWY_INLINE Vector Gradient(Affine h, GradientSums means, Vector x, Vector dy, Vector gamma) {
  const Vector through = hn::MulAdd(Evaluate(h, x), Splat(means.dy_h), Splat(means.dy));
  return hn::Mul(hn::Sub(hn::Mul(dy, gamma), through), Splat(h.scale));
}

void Backpropagate(Affine h, float gamma, GradientSums means, const float* x, const float* dy,
                   float* dx, int64_t count) {
  const auto formula = [=](Vector x_part, Vector dy_part)
                           HWY_ATTR { return Gradient(h, means, x_part, dy_part, Splat(gamma)); };
  Map<2>(dx, count, formula, x, dy);
}

void BackpropagateRow(Affine h, const float* gamma, GradientSums means, const float* x,
                      const float* dy, float* dx, int64_t count) {
  const auto formula = [=](auto... parts) HWY_ATTR { return Gradient(h, means, parts...); };
  Map<2>(dx, count, formula, x, dy, gamma);
}

void SumColumns(const float* origin, const float* x, int64_t rows, int64_t width, double* sums,
                double* squares) {
  for (; rows > 0; --rows, x += width) {
#pragma omp simd
    for (int64_t c = 0; c < width; ++c) {
      const double term = static_cast<double>(x[c]) - origin[c];
      sums[c] += term;
      squares[c] += term * term;
    }
  }
}

void SumColumnGradients(const Affines& h, const float* x, const float* dy, int64_t rows,
                        int64_t width, double* dy_sums, double* dy_h_sums) {
  const float* center = h.center.data();
  const float* scale = h.scale.data();
  const float* shift = h.shift.data();
  for (; rows > 0; --rows, x += width, dy += width) {
#pragma omp simd
    for (int64_t c = 0; c < width; ++c) {
      dy_sums[c] += dy[c];
      dy_h_sums[c] += dy[c] * ((x[c] - center[c]) * scale[c] + shift[c]);
    }
  }
}

void BackpropagateColumns(const Affines& h, const Affines& g, const float* slopes, const float* x,
                          const float* dy, float* dx, int64_t rows) {
  const auto formula = [](Vector x_part, Vector center, Vector h_scale, Vector shift,
                          Vector dy_part, Vector dy_mean, Vector g_scale, Vector slope) HWY_ATTR {
    const Vector normalized = hn::MulAdd(hn::Sub(x_part, center), h_scale, shift);
    return hn::NegMulAdd(normalized, slope, hn::Mul(hn::Sub(dy_part, dy_mean), g_scale));
  };
  const int64_t width = std::ssize(h.center);
  for (int64_t row = 0; row < rows * width; row += width) {
    Map(dx + row, width, formula, x + row, h.center.data(), h.scale.data(), h.shift.data(),
        dy + row, g.center.data(), g.scale.data(), slopes);
  }
}

}  // namespace
}  // namespace kiln::norm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::norm {
namespace {

// The most elements summed in FP32 before the sum moves to FP64.
constexpr int64_t kLongestSum = 4096;

HWY_EXPORT(Measure);
HWY_EXPORT(Apply);
HWY_EXPORT(ApplyToPlanes);
HWY_EXPORT(ApplyInTurn);
HWY_EXPORT(SumRowGradient);
HWY_EXPORT(SumGradient);
HWY_EXPORT(Backpropagate);
HWY_EXPORT(BackpropagateRow);
HWY_EXPORT(SumColumns);
HWY_EXPORT(SumColumnGradients);
HWY_EXPORT(BackpropagateColumns);

}  // namespace

void Moments::Add(const float* x, int64_t count) {
  for (int64_t start = 0; start < count; start += kLongestSum) {
    const int64_t size = std::min(kLongestSum, count - start);
    Statistics part;
    KILN_DISPATCH(Measure)(x + start, size, centered_, {&part, 1});
    count_ += size;
    // Chan, Golub and LeVeque's update, by the part's share of all the elements so far.
    const double share = static_cast<double>(size) / count_;
    const double step = part.mean - statistics_.mean;
    statistics_.mean += step * share;
    statistics_.variance =
        (statistics_.variance + step * step * share) * (1 - share) + part.variance * share;
  }
}

void MeasureRows(const float* x, int64_t length, bool centered, std::span<Statistics> rows) {
  if (length <= kLongestSum) return KILN_DISPATCH(Measure)(x, length, centered, rows);
  for (size_t i = 0; i < rows.size(); ++i) {
    Moments moments(centered);
    moments.Add(x + i * length, length);
    rows[i] = moments.statistics();
  }
}

void Apply(Affine f, const float* gamma, const float* beta, const float* x, float* y,
           int64_t count) {
  KILN_DISPATCH(Apply)(f, gamma, beta, x, y, count);
}

void ApplyToPlanes(const Affines& f, int64_t first, int64_t planes, int64_t length, const float* x,
                   float* y) {
  KILN_DISPATCH(ApplyToPlanes)(f, first, planes, length, x, y);
}

void ApplyInTurn(const Affines& f, const float* x, float* y, int64_t count) {
  KILN_DISPATCH(ApplyInTurn)(f, x, y, count);
}

GradientSums SumRowGradient(Affine h, const float* gamma, const float* x, const float* dy,
                            float* diff_gamma, float* diff_beta, int64_t count) {
  GradientSums sums;
  for (int64_t i = 0; i < count; i += kLongestSum) {
    sums.Add(KILN_DISPATCH(SumRowGradient)(h, gamma + i, x + i, dy + i, diff_gamma + i,
                                           diff_beta + i, std::min(kLongestSum, count - i)));
  }
  return sums;
}

void BackpropagateRow(Affine h, const float* gamma, GradientSums means, const float* x,
                      const float* dy, float* dx, int64_t count) {
  KILN_DISPATCH(BackpropagateRow)(h, gamma, means, x, dy, dx, count);
}

GradientSums SumGradient(Affine h, const float* x, const float* dy, int64_t count) {
  GradientSums sums;
  for (int64_t start = 0; start < count; start += kLongestSum) {
    const int64_t size = std::min(kLongestSum, count - start);
    sums.Add(KILN_DISPATCH(SumGradient)(h, x + start, dy + start, size));
  }
  return sums;
}

void Backpropagate(Affine h, float gamma, GradientSums means, const float* x, const float* dy,
                   float* dx, int64_t count) {
  KILN_DISPATCH(Backpropagate)(h, gamma, means, x, dy, dx, count);
}

void SumColumns(const float* origin, const float* x, int64_t rows, int64_t width, double* sums,
                double* squares) {
  KILN_DISPATCH(SumColumns)(origin, x, rows, width, sums, squares);
}

void SumColumnGradients(const Affines& h, const float* x, const float* dy, int64_t rows,
                        int64_t width, double* dy_sums, double* dy_h_sums) {
  KILN_DISPATCH(SumColumnGradients)(h, x, dy, rows, width, dy_sums, dy_h_sums);
}

void BackpropagateColumns(const Affines& h, const Affines& g, const float* slopes, const float* x,
                          const float* dy, float* dx, int64_t rows) {
  KILN_DISPATCH(BackpropagateColumns)(h, g, slopes, x, dy, dx, rows);
}

}  // namespace kiln::norm
#endif
