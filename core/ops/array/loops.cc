#include "core/ops/array/loops.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/ops/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/ops/array/loops.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kiln::array::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kTag;
constexpr int64_t kLanes = hn::MaxLanes(kTag);
using Vector = hn::Vec<decltype(kTag)>;

constexpr hn::ScalableTag<double> kWideTag;
constexpr hn::Rebind<float, decltype(kWideTag)> kHalfTag;
constexpr int64_t kWideLanes = hn::MaxLanes(kWideTag);

constexpr float kLowest = -std::numeric_limits<float>::infinity();

HWY_INLINE Vector Splat(float value) { return hn::Set(kTag, value); }

// The coefficients begin with the constant term.
template <typename... Rest>
HWY_INLINE Vector Polynomial(Vector x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return Splat(first);
  } else {
    return hn::MulAdd(Polynomial(x, rest...), x, Splat(first));
  }
}

// e^x for x <= 0, as 2^n * e^r with |r| <= ln(2) / 2. It is 0 where it would soon be subnormal.
HWY_INLINE Vector Decay(Vector x) {
  // Adding this rounds to a whole number, and leaves the exponent field of 2^n in the low bits.
  const Vector rounder = Splat(0x1.8p23F + 127);
  const Vector biased = hn::MulAdd(x, Splat(1.44269504F), rounder);
  const Vector n = hn::Sub(biased, rounder);
  const Vector r = hn::MulAdd(n, Splat(2.12194440e-4F), hn::MulAdd(n, Splat(-0.693359375F), x));
  const hn::RebindToUnsigned<decltype(kTag)> bits;
  const Vector power = hn::BitCast(kTag, hn::ShiftLeft<23>(hn::BitCast(bits, biased)));
  const Vector series =
      Polynomial(r, 1.F, 1.F, 1.F / 2, 1.F / 6, 1.F / 24, 1.F / 120, 1.F / 720, 1.F / 5040);
  return hn::IfThenZeroElse(hn::Lt(x, Splat(-86)), hn::Mul(series, power));
}

HWY_INLINE Vector Logistic(Vector x) {
  const Vector e = Decay(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, Splat(0)), e, Splat(1)), hn::Add(e, Splat(1)));
}

HWY_INLINE Vector HyperbolicTangent(Vector x) {
  const Vector e = Decay(hn::Mul(hn::Abs(x), Splat(-2)));
  const Vector far = hn::CopySign(hn::Div(hn::Sub(Splat(1), e), hn::Add(Splat(1), e)), x);
  // Near 0, 1 - e would cancel.
  const Vector series =
      Polynomial(hn::Mul(x, x), 1.F, -1.F / 3, 2.F / 15, -17.F / 315, 62.F / 2835);
  return hn::IfThenElse(hn::Lt(hn::Abs(x), Splat(0.3F)), hn::Mul(x, series), far);
}

// The normal distribution function, by Abramowitz and Stegun's 26.2.17: within 7.5e-8.
HWY_INLINE Vector NormalShare(Vector x) {
  const Vector t = hn::Div(Splat(1), hn::MulAdd(hn::Abs(x), Splat(0.2316419F), Splat(1)));
  const Vector density = hn::Mul(Decay(hn::Mul(hn::Mul(x, x), Splat(-0.5F))), Splat(0.39894228F));
  const Vector series =
      Polynomial(t, 0.319381530F, -0.356563782F, 1.781477937F, -1.821255978F, 1.330274429F);
  const Vector tail = hn::Mul(density, hn::Mul(t, series));
  return hn::IfThenElse(hn::Lt(x, Splat(0)), tail, hn::Sub(Splat(1), tail));
}

HWY_INLINE Vector Larger(Vector a, Vector b) {
  return hn::IfThenElse(hn::Or(hn::Gt(b, a), hn::IsNaN(b)), b, a);
}

// Asks for what lies a page beyond `at`, since the CPU's own prefetcher stops at the end of one.
HWY_INLINE void FetchAhead(const float* at) { __builtin_prefetch(at + 1024); }

// out = formula(in...).
template <typename Formula, typename... Float>
HWY_INLINE void Map(float* out, int64_t count, Formula formula, const Float*... in) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    hn::StoreU(formula(hn::LoadU(kTag, in + i)...), kTag, out + i);
    (FetchAhead(in + i), ...);
    FetchAhead(out + i);
  }
  if (i == count) return;
  hn::StoreN(formula(hn::LoadN(kTag, in + i, count - i)...), kTag, out + i, count - i);
}

void Activate(Function function, float slope, const float* x, float* y, int64_t count) {
  const auto map = [&](auto formula) HWY_ATTR { Map(y, count, formula, x); };
  switch (function) {
    case Function::kRelu:
      return map([](Vector v) HWY_ATTR { return hn::IfThenZeroElse(hn::Lt(v, Splat(0)), v); });
    case Function::kLeakyRelu:
      return map([slope](Vector v) HWY_ATTR {
        return hn::IfThenElse(hn::Gt(v, Splat(0)), v, hn::Mul(v, Splat(slope)));
      });
    case Function::kGelu:
      return map([](Vector v) HWY_ATTR { return hn::Mul(v, NormalShare(v)); });
    case Function::kGeluApproximate:
      // (1 + tanh(u)) / 2 is the logistic function of 2u.
      return map([](Vector v) HWY_ATTR {
        constexpr float kScale = 1.59576912F;  // 2 * sqrt(2 / pi)
        const Vector u = hn::Mul(v, Polynomial(hn::Mul(v, v), kScale, kScale * 0.044715F));
        return hn::Mul(v, Logistic(u));
      });
    case Function::kSilu:
      return map([](Vector v) HWY_ATTR { return hn::Mul(v, Logistic(v)); });
    case Function::kTanh:
      return map([](Vector v) HWY_ATTR { return HyperbolicTangent(v); });
    case Function::kSigmoid:
      return map([](Vector v) HWY_ATTR { return Logistic(v); });
    case Function::kExp:
      return map([](Vector v) HWY_ATTR { return Decay(v); });
  }
}

void Combine(Operation operation, Operand<float> a, Operand<float> b, float* y, int64_t count) {
  const auto map = [&](auto formula) HWY_ATTR {
    if (!a.repeated && !b.repeated) return Map(y, count, formula, a.data, b.data);
    const Vector left = Splat(*a.data);
    const Vector right = Splat(*b.data);
    if (!a.repeated) {
      Map(y, count, [&](Vector v) HWY_ATTR { return formula(v, right); }, a.data);
    } else if (!b.repeated) {
      Map(y, count, [&](Vector v) HWY_ATTR { return formula(left, v); }, b.data);
    } else {
      std::fill_n(y, count, hn::GetLane(formula(left, right)));
    }
  };
  switch (operation) {
    case Operation::kAdd:
      return map([](Vector u, Vector v) HWY_ATTR { return hn::Add(u, v); });
    case Operation::kSub:
      return map([](Vector u, Vector v) HWY_ATTR { return hn::Sub(u, v); });
    case Operation::kMul:
      return map([](Vector u, Vector v) HWY_ATTR { return hn::Mul(u, v); });
    case Operation::kDiv:
      return map([](Vector u, Vector v) HWY_ATTR { return hn::Div(u, v); });
    case Operation::kMax:
      return map([](Vector u, Vector v) HWY_ATTR { return Larger(u, v); });
  }
}

float Maximum(const float* x, int64_t count) {
  Vector largest = Splat(kLowest);
  auto spoiled = hn::MaskFalse(kTag);
  const auto take = [&](Vector v) HWY_ATTR {
    largest = hn::Max(largest, v);
    spoiled = hn::Or(spoiled, hn::IsNaN(v));
  };
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) take(hn::LoadU(kTag, x + i));
  if (i < count) take(hn::LoadNOr(Splat(kLowest), kTag, x + i, count - i));
  return hn::AllFalse(kTag, spoiled) ? hn::ReduceMax(kTag, largest)
                                     : std::numeric_limits<float>::quiet_NaN();
}

void Softmax(bool log, const float* x, float* y, int64_t count) {
  // FP32 would lose the small terms of a longer sum.
  constexpr int64_t kLongestSum = 64 * kLanes;
  const Vector top = Splat(Maximum(x, count));
  double total = 0;
  for (int64_t i = 0; i < count;) {
    const int64_t end = std::min(count, i + kLongestSum);
    Vector sum = Splat(0);
    for (; i + kLanes <= end; i += kLanes) {
      const Vector e = Decay(hn::Sub(hn::LoadU(kTag, x + i), top));
      sum = hn::Add(sum, e);
      if (!log) hn::StoreU(e, kTag, y + i);
      FetchAhead(x + i);
      FetchAhead(y + i);
    }
    if (i < end) {
      const Vector e = Decay(hn::Sub(hn::LoadNOr(Splat(kLowest), kTag, x + i, end - i), top));
      sum = hn::Add(sum, e);
      if (!log) hn::StoreN(e, kTag, y + i, end - i);
      i = end;
    }
    total += hn::ReduceSum(kTag, sum);
  }
  const Vector term = Splat(static_cast<float>(log ? std::log(total) : 1 / total));
  if (log) {
    Map(y, count, [&](Vector v) HWY_ATTR { return hn::Sub(hn::Sub(v, top), term); }, x);
  } else {
    Map(y, count, [&](Vector v) HWY_ATTR { return hn::Mul(v, term); }, y);
  }
}

double Sum(bool squares, const float* x, int64_t count) {
  constexpr int kChains = 4;  // Enough to hide the latency of an addition.
  hn::Vec<decltype(kWideTag)> sums[kChains] = {};
  const auto add = [&](int chain, hn::Vec<decltype(kHalfTag)> part) HWY_ATTR {
    const auto v = hn::PromoteTo(kWideTag, part);
    sums[chain] = squares ? hn::MulAdd(v, v, sums[chain]) : hn::Add(v, sums[chain]);
  };
  int64_t i = 0;
  while (i + kChains * kWideLanes <= count) {
#pragma GCC unroll kChains
    for (int chain = 0; chain < kChains; ++chain, i += kWideLanes) {
      add(chain, hn::LoadU(kHalfTag, x + i));
    }
  }
  for (; i < count; i += kWideLanes) add(0, hn::LoadN(kHalfTag, x + i, count - i));
  return hn::ReduceSum(kWideTag, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
}

void Accumulate(bool squares, const float* x, double* sums, int64_t count) {
  int64_t i = 0;
  for (; i + kWideLanes <= count; i += kWideLanes) {
    const auto v = hn::PromoteTo(kWideTag, hn::LoadU(kHalfTag, x + i));
    const auto sum = hn::LoadU(kWideTag, sums + i);
    hn::StoreU(squares ? hn::MulAdd(v, v, sum) : hn::Add(v, sum), kWideTag, sums + i);
    FetchAhead(x + i);
  }
  for (; i < count; ++i) sums[i] += squares ? static_cast<double>(x[i]) * x[i] : x[i];
}

// A square of kLanes on a side or, unless `kWhole`, the first `rows` and `columns` of one.
template <bool kWhole>
HWY_INLINE void TransposeSquare(const uint32_t* from, int64_t from_stride, uint32_t* to,
                                int64_t to_stride, int64_t rows, int64_t columns) {
  const hn::ScalableTag<uint32_t> tag;
  hn::Vec<decltype(tag)> square[kLanes];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) {
    if (kWhole) {
      square[i] = hn::LoadU(tag, from + i * from_stride);
    } else {
      square[i] = i < rows ? hn::LoadN(tag, from + i * from_stride, columns) : hn::Zero(tag);
    }
  }
  // A perfect shuffle rotates the bits of an element's index by one place, so these swap the bits
  // of its row with those of its column.
  constexpr int kRounds = kLanes == 16 ? 4 : kLanes == 8 ? 3 : 2;
  static_assert(kLanes == 1 << kRounds);
#pragma GCC unroll 4
  for (int round = 0; round < kRounds; ++round) {
    hn::Vec<decltype(tag)> next[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i) {
      next[2 * i] = hn::InterleaveWholeLower(tag, square[i], square[i + kLanes / 2]);
      next[2 * i + 1] = hn::InterleaveWholeUpper(tag, square[i], square[i + kLanes / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) square[i] = next[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) {
    if (kWhole) {
      hn::StoreU(square[i], tag, to + i * to_stride);
    } else if (i < columns) {
      hn::StoreN(square[i], tag, to + i * to_stride, rows);
    }
  }
}

void Transpose(const uint32_t* from, int64_t from_stride, uint32_t* to, int64_t to_stride,
               int64_t rows, int64_t columns, int64_t from_ahead, int64_t to_ahead) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    for (int64_t row = 0; row < rows; row += kLanes) {
      const uint32_t* source = from + row * from_stride + column;
      uint32_t* target = to + column * to_stride + row;
      if (row + kLanes <= rows && column + kLanes <= columns) {
        // Into the second cache: rows a power of two apart would push each other out of the first.
        for (int i = 0; from_ahead != 0 && i < kLanes; ++i) {
          __builtin_prefetch(source + from_ahead + i * from_stride, 0, 2);
          __builtin_prefetch(target + to_ahead + i * to_stride, 0, 2);
        }
        TransposeSquare<true>(source, from_stride, target, to_stride, kLanes, kLanes);
      } else {
        TransposeSquare<false>(source, from_stride, target, to_stride, std::min(kLanes, rows - row),
                               std::min(kLanes, columns - column));
      }
    }
  }
}

const Loops* Table() {
  static constexpr Loops kLoops = {Activate, Combine, Softmax, Maximum, Sum, Accumulate, Transpose};
  return &kLoops;
}

}  // namespace
}  // namespace kiln::array::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::array {

HWY_EXPORT(Table);

const Loops& LoopsForThisCpu() { return *KILN_DISPATCH(Table)(); }

}  // namespace kiln::array
#endif
