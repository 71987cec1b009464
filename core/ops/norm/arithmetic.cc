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

#include "core/ops/norm/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::norm::HWY_NAMESPACE {
namespace {

// The sums of a - a_origin, and of that times f(b), in FP32.
template <bool kFetch = false, typename Factor>
HWY_INLINE std::pair<double, double> SumAndDot(const float* a, float a_origin, const float* b,
                                               Factor f, int64_t count) {
  constexpr int kChains = 4;  // Enough to hide the latency of an addition.
  const Floats origin = hn::Set(kTag, a_origin);
  Floats sums[kChains] = {};
  Floats dots[kChains] = {};
  const auto add = [&](int chain, Floats a_part, Floats b_part) HWY_ATTR {
    const Floats term = hn::Sub(a_part, origin);
    sums[chain] = hn::Add(sums[chain], term);
    dots[chain] = hn::MulAdd(term, f(b_part), dots[chain]);
  };
  int64_t i = 0;
  while (i + kChains * kLanes <= count) {
#pragma GCC unroll kChains
    for (int chain = 0; chain < kChains; ++chain, i += kLanes) {
      add(chain, hn::LoadU(kTag, a + i), hn::LoadU(kTag, b + i));
      if (kFetch && chain * kLanes % kLineFloats == 0) FetchAhead(a + i);
    }
  }
  for (; i + kLanes <= count; i += kLanes) add(0, hn::LoadU(kTag, a + i), hn::LoadU(kTag, b + i));
  if (i < count) {
    add(1, hn::LoadNOr(origin, kTag, a + i, count - i),
        hn::LoadNOr(hn::Set(kTag, b[0]), kTag, b + i, count - i));
  }
  const auto total = [](const Floats* v) HWY_ATTR {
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
      x, origin, x, [&](Floats v) HWY_ATTR { return hn::Sub(v, hn::Set(kTag, origin)); }, count);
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

void Apply(Affine f, const float* gamma, const float* beta, const float* x, Output y,
           int64_t count) {
  const auto plain = [f](Floats v) HWY_ATTR { return Evaluate(f, v); };
  const auto scaled = [=](Floats v, Floats g) HWY_ATTR { return hn::Mul(plain(v), g); };
  const auto shifted = [=](Floats v, Floats b) HWY_ATTR { return hn::Add(plain(v), b); };
  const auto both = [=](Floats v, Floats g, Floats b)
                        HWY_ATTR { return hn::MulAdd(plain(v), g, b); };
  if (gamma != nullptr && beta != nullptr) return Map(y, count, both, x, gamma, beta);
  if (gamma != nullptr) return Map(y, count, scaled, x, gamma);
  if (beta != nullptr) return Map(y, count, shifted, x, beta);
  Map(y, count, plain, x);
}

void ApplyToPlanes(const Affines& f, int64_t first, int64_t planes, int64_t length, const float* x,
                   Output y) {
  for (int64_t c = first; c < first + planes; ++c, x += length, y = y + length) {
    const Affine plane = f[c];
    Map<1>(y, length, [plane](Floats v) HWY_ATTR { return Evaluate(plane, v); }, x);
  }
}

HWY_FLATTEN void ApplyInTurn(const Affines& f, const float* x, Output y, int64_t count) {
  constexpr int kTurns = 4;
  const int64_t channels = std::ssize(f.center);
  const float* center = f.center.data();
  const float* scale = f.scale.data();
  const float* shift = f.shift.data();
  int64_t i = 0;
  const auto formula = [&](int turn, auto load) HWY_ATTR {
    const float* from = x + i + turn * channels;
    load.Fetch(from + kTurns * channels);
    return hn::MulAdd(hn::Sub(load(from), load(center)), load(scale), load(shift));
  };
  for (; i + kTurns * channels <= count; i += kTurns * channels) {
    MapRows<kTurns>(y + i, channels, formula);
  }
  for (; i < count; i += channels) MapRows<1>(y + i, std::min(channels, count - i), formula);
}

GradientSums SumGradient(Affine h, const float* x, const float* dy, int64_t count) {
  const auto [sum, dot] =
      SumAndDot(dy, 0, x, [h](Floats v) HWY_ATTR { return Evaluate(h, v); }, count);
  return {sum, dot};
}

void Backpropagate(Affine h, float gamma, GradientSums means, const float* x, const float* dy,
                   Output dx, int64_t count) {
  const Affine through = h.Then(means.dy_h, means.dy);
  const auto formula = [=](Floats x_part, Floats dy_part) HWY_ATTR {
    return hn::Mul(hn::Sub(hn::Mul(dy_part, All(gamma)), Evaluate(through, x_part)), All(h.scale));
  };
  Map<2>(dx, count, formula, x, dy);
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
                          const float* dy, Output dx, int64_t rows) {
  const auto formula = [](Floats x_part, Floats center, Floats h_scale, Floats shift,
                          Floats dy_part, Floats dy_mean, Floats g_scale, Floats slope) HWY_ATTR {
    const Floats normalized = hn::MulAdd(hn::Sub(x_part, center), h_scale, shift);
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

HWY_EXPORT(Measure);
HWY_EXPORT(Apply);
HWY_EXPORT(ApplyToPlanes);
HWY_EXPORT(ApplyInTurn);
HWY_EXPORT(SumGradient);
HWY_EXPORT(Backpropagate);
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

void Apply(Affine f, const float* gamma, const float* beta, const float* x, Output y,
           int64_t count) {
  KILN_DISPATCH(Apply)(f, gamma, beta, x, y, count);
}

void ApplyToPlanes(const Affines& f, int64_t first, int64_t planes, int64_t length, const float* x,
                   Output y) {
  KILN_DISPATCH(ApplyToPlanes)(f, first, planes, length, x, y);
}

void ApplyInTurn(const Affines& f, const float* x, Output y, int64_t count) {
  KILN_DISPATCH(ApplyInTurn)(f, x, y, count);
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
                   Output dx, int64_t count) {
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
                          const float* dy, Output dx, int64_t rows) {
  KILN_DISPATCH(BackpropagateColumns)(h, g, slopes, x, dy, dx, rows);
}

}  // namespace kiln::norm
#endif
