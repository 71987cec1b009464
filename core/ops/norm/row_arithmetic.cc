#include "core/ops/norm/row_arithmetic.h"

#include <algorithm>
#include <cmath>

#include "core/ops/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/ops/norm/row_arithmetic.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/ops/norm/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::norm::HWY_NAMESPACE {
namespace {

// A lane for each of the rows that are taken together.
constexpr hn::FixedTag<float, kRowsTogether> kRowTag;
using PerRow = hn::Vec<decltype(kRowTag)>;

template <typename Vector>
HWY_INLINE PerRow FoldToFour(Vector v) {
  const hn::DFromV<Vector> tag;
  if constexpr (hn::MaxLanes(tag) == kRowsTogether) {
    return v;
  } else {
    const hn::Half<decltype(tag)> half;
    return FoldToFour(hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
  }
}

// The sum of each vector's lanes. All four are added in the same order.
HWY_INLINE PerRow SumEach(Floats a, Floats b, Floats c, Floats d) {
  const auto pair = [](Floats u, Floats v) HWY_ATTR {
    return FoldToFour(hn::Add(hn::InterleaveLower(kTag, u, v), hn::InterleaveUpper(kTag, u, v)));
  };
  const PerRow ab = pair(a, b);
  const PerRow cd = pair(c, d);
  return hn::Add(hn::ConcatLowerLower(kRowTag, cd, ab), hn::ConcatUpperUpper(kRowTag, cd, ab));
}

// Of rows that are taken together. A row is normalized by x * scale + shift.
struct Group {
  float mean[kRowsTogether];
  float variance[kRowsTogether];
  float scale[kRowsTogether];
  float shift[kRowsTogether];
  // A bit for each row whose numbers above are accurate. That needs a mean within two deviations of
  // 0, and squares far from both ends of FP32's range. A NaN is not ordinary.
  uint64_t ordinary;
};

// A lane adds up this many terms at a time. In a longer sum, equal terms all round the same way,
// and subtracting the mean's square multiplies that error by up to 5.
constexpr int64_t kTermsPerSum = 32;

// One pass in FP32. If there are too few `rows`, the last stands in for the rest.
template <bool kCentered>
HWY_INLINE void MeasureGroup(const RowNorm& f, const float* x, int64_t rows, Group& group) {
  const int64_t length = f.length;
  Floats sums[kRowsTogether] = {};
  Floats squares[kRowsTogether] = {};
  const auto add = [&](auto load, Floats* to_sums, Floats* to_squares) HWY_ATTR {
#pragma GCC unroll kRowsTogether
    for (int64_t row = 0; row < kRowsTogether; ++row) {
      const Floats v = load(x + std::min(row, rows - 1) * length);
      load.Fetch(x + (kRowsTogether + row) * length);
      if constexpr (kCentered) to_sums[row] = hn::Add(to_sums[row], v);
      to_squares[row] = hn::MulAdd(v, v, to_squares[row]);
    }
  };
  int64_t i = 0;
  while (i + kLanes <= length) {
    Floats short_sums[kRowsTogether] = {};
    Floats short_squares[kRowsTogether] = {};
    const int64_t end = std::min<int64_t>(length, i + kTermsPerSum * kLanes);
    for (; i + kLanes <= end; i += kLanes) add(WholeLoad{i}, short_sums, short_squares);
#pragma GCC unroll kRowsTogether
    for (int64_t row = 0; row < kRowsTogether; ++row) {
      if constexpr (kCentered) sums[row] = hn::Add(sums[row], short_sums[row]);
      squares[row] = hn::Add(squares[row], short_squares[row]);
    }
  }
  if (i < length) {
    x += i;
    add(ShortLoad{length - i}, sums, squares);
  }

  const auto all = [](float value) HWY_ATTR { return hn::Set(kRowTag, value); };
  const auto mean_of = [&](const Floats* v) HWY_ATTR {
    return hn::Div(SumEach(v[0], v[1], v[2], v[3]), all(length));
  };
  const PerRow mean = kCentered ? mean_of(sums) : all(0);
  const PerRow variance = hn::NegMulAdd(mean, mean, mean_of(squares));
  const PerRow epsilon = all(f.norm.epsilon);
  const PerRow scale =
      hn::Div(all(1), f.norm.epsilon_outside_sqrt ? hn::Add(hn::Sqrt(variance), epsilon)
                                                  : hn::Sqrt(hn::Add(variance, epsilon)));
  hn::StoreU(mean, kRowTag, group.mean);
  hn::StoreU(variance, kRowTag, group.variance);
  hn::StoreU(scale, kRowTag, group.scale);
  hn::StoreU(hn::Neg(hn::Mul(mean, scale)), kRowTag, group.shift);
  const auto in_range = hn::And(hn::Gt(variance, all(1e-25F)), hn::Lt(variance, all(1e30F)));
  const auto near_zero = hn::Le(hn::Mul(mean, mean), hn::Mul(variance, all(4)));
  group.ordinary = hn::BitsFromMask(kRowTag, hn::And(in_range, near_zero));
}

template <int kRows>
HWY_INLINE void NormalizeOrdinary(const RowNorm& f, const float* scale, const float* shift,
                                  const float* x, Output y) {
  // Copies, which the compiler knows that the stores leave alone.
  const int64_t length = f.length;
  const float* gamma = f.gamma;
  const float* beta = f.beta;
  Floats scales[kRows];
  Floats shifts[kRows];
#pragma GCC unroll kRowsTogether
  for (int row = 0; row < kRows; ++row) {
    scales[row] = All(scale[row]);
    shifts[row] = All(shift[row]);
  }
  const auto map = [&](auto weigh) HWY_ATTR {
    MapRows<kRows>(y, length, [&](int row, auto load) HWY_ATTR {
      return weigh(hn::MulAdd(load(x + row * length), scales[row], shifts[row]), load);
    });
  };
  if (gamma != nullptr && beta != nullptr) {
    map([&](Floats h, auto load) HWY_ATTR { return hn::MulAdd(h, load(gamma), load(beta)); });
  } else if (gamma != nullptr) {
    map([&](Floats h, auto load) HWY_ATTR { return hn::Mul(h, load(gamma)); });
  } else {
    map([&](Floats h, auto load) HWY_ATTR { return beta == nullptr ? h : hn::Add(h, load(beta)); });
  }
}

// For a row that is too long to sum in FP32, or is not ordinary.
Statistics NormalizeCarefully(const RowNorm& f, const float* x, Output y) {
  Statistics statistics;
  MeasureRows(x, f.length, f.norm.centered, {&statistics, 1});
  norm::Apply(f.norm.Normalizer(statistics), f.gamma, f.beta, x, y, f.length);
  return statistics;
}

HWY_FLATTEN void ForwardRows(const RowNorm& f, const float* x, int64_t rows, Output y, float* mean,
                             float* variance) {
  for (int64_t start = 0; start < rows; start += kRowsTogether) {
    const int64_t count = std::min<int64_t>(kRowsTogether, rows - start);
    const int64_t offset = start * f.length;
    Group group;
    if (f.length > kLongestSum) {
      group.ordinary = 0;
    } else if (f.norm.centered) {
      MeasureGroup<true>(f, x + offset, count, group);
    } else {
      MeasureGroup<false>(f, x + offset, count, group);
    }
    if (count == kRowsTogether && group.ordinary == (1 << kRowsTogether) - 1) {
      NormalizeOrdinary<kRowsTogether>(f, group.scale, group.shift, x + offset, y + offset);
    } else {
      for (int64_t row = 0, at = offset; row < count; ++row, at += f.length) {
        if ((group.ordinary >> row & 1) != 0) {
          NormalizeOrdinary<1>(f, group.scale + row, group.shift + row, x + at, y + at);
        } else {
          const Statistics statistics = NormalizeCarefully(f, x + at, y + at);
          group.mean[row] = static_cast<float>(statistics.mean);
          group.variance[row] = static_cast<float>(statistics.variance);
        }
      }
    }
    if (mean != nullptr) std::copy_n(group.mean, count, mean + start);
    if (variance != nullptr) std::copy_n(group.variance, count, variance + start);
  }
}

// Unless `kFar`, the center must be 0. The result is then the same either way.
template <bool kFar>
HWY_INLINE Floats EvaluateRow(Affine f, Floats x) {
  return kFar ? Evaluate(f, x) : hn::MulAdd(x, All(f.scale), All(f.shift));
}

// For one row or two, adds up dy * gamma and that times h(x) in `sums`. Meanwhile,
// diff_gamma += dy * h(x), and diff_beta += dy.
template <int kRows, bool kFar = true>
HWY_INLINE void SumRowGradients(const RowNorm& f, const Affine* normalizers, const float* x,
                                const float* dy, float* diff_gamma, float* diff_beta,
                                GradientSums* sums) {
  const int64_t length = f.length;
  const float* gamma = f.gamma;
  const Affine h[2] = {normalizers[0], normalizers[kRows - 1]};
  for (int64_t i = 0; i < length;) {
    const int64_t end = std::min(length, i + kLongestSum);
    Floats plain[2] = {};
    Floats dots[2] = {};
    // `load` gives its second argument in the lanes past the end.
    const auto add = [&](auto load, auto store) HWY_ATTR {
      const Floats weight = load(gamma, 0);
      Floats gamma_sum = load(diff_gamma, 0);
      Floats beta_sum = load(diff_beta, 0);
#pragma GCC unroll 2
      for (int row = 0; row < kRows; ++row) {
        const Floats normalized = EvaluateRow<kFar>(h[row], load(x + row * length, h[row].center));
        const Floats gradient = load(dy + row * length, 0);
        const Floats scaled = hn::Mul(gradient, weight);
        plain[row] = hn::Add(plain[row], scaled);
        dots[row] = hn::MulAdd(scaled, normalized, dots[row]);
        gamma_sum = hn::MulAdd(gradient, normalized, gamma_sum);
        beta_sum = hn::Add(beta_sum, gradient);
        if (kFetchesAll) {
          __builtin_prefetch(x + (kRows + row) * length + i);
          __builtin_prefetch(dy + (kRows + row) * length + i);
        }
      }
      store(gamma_sum, diff_gamma);
      store(beta_sum, diff_beta);
    };
    for (; i + kLanes <= end; i += kLanes) {
      add([i](const float* from, float) HWY_ATTR { return hn::LoadU(kTag, from + i); },
          [i](Floats v, float* to) HWY_ATTR { hn::StoreU(v, kTag, to + i); });
    }
    if (i < end) {
      add([&](const float* from, float padding)
              HWY_ATTR { return hn::LoadNOr(All(padding), kTag, from + i, end - i); },
          [&](Floats v, float* to) HWY_ATTR { hn::StoreN(v, kTag, to + i, end - i); });
      i = end;
    }
    float totals[4];
    hn::StoreU(SumEach(plain[0], dots[0], plain[1], dots[1]), kRowTag, totals);
    for (int row = 0; row < kRows; ++row) sums[row].Add({totals[2 * row], totals[2 * row + 1]});
  }
}

// dx = (dy * gamma - through(x)) * scale.
struct RowGradient {
  Affine through;
  float scale;
};

template <int kRows, bool kFar = true>
HWY_INLINE void WriteRowGradients(const RowNorm& f, const RowGradient* gradients, const float* x,
                                  const float* dy, Output dx) {
  const int64_t length = f.length;
  const float* gamma = f.gamma;
  const RowGradient g[2] = {gradients[0], gradients[kRows - 1]};
  MapRows<kRows>(dx, length, [&](int row, auto load) HWY_ATTR {
    // Rounded as it was in the sums, so that it cancels exactly in a row of one element.
    const Floats scaled = hn::Mul(load(dy + row * length), load(gamma));
    return hn::Mul(hn::Sub(scaled, EvaluateRow<kFar>(g[row].through, load(x + row * length))),
                   All(g[row].scale));
  });
}

// Each step is taken for all the rows, so that none waits for its square root or its sums.
HWY_FLATTEN void BackwardRows(const RowNorm& f, std::span<const Statistics> statistics,
                              const float* x, const float* dy, Output dx, float* diff_gamma,
                              float* diff_beta) {
  const Attributes& norm = f.norm;
  const int64_t rows = std::ssize(statistics);
  const int64_t last = (rows - 1) * f.length;
  Affine h[kMostGradientRows];
  // Whether a mean is so far from 0 that it must be subtracted before anything else.
  bool far = false;
  for (int64_t row = 0; row < rows; ++row) {
    const auto [mean, variance] = statistics[row];
    if (mean * mean < 4 * variance) {
      const double scale = 1 / std::sqrt(norm.SquaredDivisor(variance));
      h[row] = {0, static_cast<float>(scale), static_cast<float>(-mean * scale)};
    } else {
      h[row] = norm.Normalizer(statistics[row]);
      far = true;
    }
  }

  GradientSums sums[kMostGradientRows];
  for (int64_t row = 0, at = 0; row + 2 <= rows; row += 2, at += 2 * f.length) {
    if (far) {
      SumRowGradients<2>(f, h + row, x + at, dy + at, diff_gamma, diff_beta, sums + row);
    } else {
      SumRowGradients<2, false>(f, h + row, x + at, dy + at, diff_gamma, diff_beta, sums + row);
    }
  }
  if (rows % 2 == 1) {
    SumRowGradients<1>(f, h + rows - 1, x + last, dy + last, diff_gamma, diff_beta,
                       sums + rows - 1);
  }
  if (norm.use_global_stats) {
    for (int64_t row = 0, at = 0; row < rows; ++row, at += f.length) {
      norm::Apply({.scale = h[row].scale}, f.gamma, nullptr, dy + at, dx + at, f.length);
    }
    return;
  }

  RowGradient g[kMostGradientRows];
  const double share = 1.0 / f.length;
  for (int64_t row = 0; row < rows; ++row) {
    const double slope = sums[row].dy_h * share * norm.DivisorSlope(statistics[row].variance);
    g[row] = {h[row].Then(slope, norm.centered ? sums[row].dy * share : 0), h[row].scale};
  }
  for (int64_t row = 0, at = 0; row + 2 <= rows; row += 2, at += 2 * f.length) {
    if (far) {
      WriteRowGradients<2>(f, g + row, x + at, dy + at, dx + at);
    } else {
      WriteRowGradients<2, false>(f, g + row, x + at, dy + at, dx + at);
    }
  }
  if (rows % 2 == 1) WriteRowGradients<1>(f, g + rows - 1, x + last, dy + last, dx + last);
}

}  // namespace
}  // namespace kiln::norm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::norm {
namespace {

HWY_EXPORT(ForwardRows);
HWY_EXPORT(BackwardRows);

}  // namespace

void MeasureAndNormalizeRows(const RowNorm& f, const float* x, int64_t rows, Output y, float* mean,
                             float* variance) {
  KILN_DISPATCH(ForwardRows)(f, x, rows, y, mean, variance);
}

void BackpropagateRows(const RowNorm& f, std::span<const Statistics> statistics, const float* x,
                       const float* dy, Output dx, float* diff_gamma, float* diff_beta) {
  KILN_DISPATCH(BackwardRows)(f, statistics, x, dy, dx, diff_gamma, diff_beta);
}

}  // namespace kiln::norm
#endif
