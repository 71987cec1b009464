#include "core/ops/array/loops.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/ops/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/ops/array/loops.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/ops/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::array::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using kiln::HWY_NAMESPACE::All;
using kiln::HWY_NAMESPACE::Exp;
using kiln::HWY_NAMESPACE::FetchAhead;
using kiln::HWY_NAMESPACE::Floats;
using kiln::HWY_NAMESPACE::kLanes;
using kiln::HWY_NAMESPACE::kTag;

constexpr hn::ScalableTag<double> kWideTag;
constexpr hn::Rebind<float, decltype(kWideTag)> kHalfTag;
constexpr int64_t kWideLanes = hn::MaxLanes(kWideTag);

constexpr float kLowest = -std::numeric_limits<float>::infinity();

HWY_INLINE Floats Larger(Floats a, Floats b) {
  return hn::IfThenElse(hn::Or(hn::Gt(b, a), hn::IsNaN(b)), b, a);
}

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

void Exponentiate(const float* x, float* y, int64_t count) {
  Map(y, count, [](Floats v) HWY_ATTR { return Exp(v); }, x);
}

void Combine(Operation operation, Operand<float> a, Operand<float> b, float* y, int64_t count) {
  const auto map = [&](auto formula) HWY_ATTR {
    if (!a.repeated && !b.repeated) return Map(y, count, formula, a.data, b.data);
    const Floats left = All(*a.data);
    const Floats right = All(*b.data);
    if (!a.repeated) {
      Map(y, count, [&](Floats v) HWY_ATTR { return formula(v, right); }, a.data);
    } else if (!b.repeated) {
      Map(y, count, [&](Floats v) HWY_ATTR { return formula(left, v); }, b.data);
    } else {
      std::fill_n(y, count, hn::GetLane(formula(left, right)));
    }
  };
  switch (operation) {
    case Operation::kAdd:
      return map([](Floats u, Floats v) HWY_ATTR { return hn::Add(u, v); });
    case Operation::kSub:
      return map([](Floats u, Floats v) HWY_ATTR { return hn::Sub(u, v); });
    case Operation::kMul:
      return map([](Floats u, Floats v) HWY_ATTR { return hn::Mul(u, v); });
    case Operation::kDiv:
      return map([](Floats u, Floats v) HWY_ATTR { return hn::Div(u, v); });
    case Operation::kMax:
      return map([](Floats u, Floats v) HWY_ATTR { return Larger(u, v); });
  }
}

float Maximum(const float* x, int64_t count) {
  Floats largest = All(kLowest);
  auto spoiled = hn::MaskFalse(kTag);
  const auto take = [&](Floats v) HWY_ATTR {
    largest = hn::Max(largest, v);
    spoiled = hn::Or(spoiled, hn::IsNaN(v));
  };
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) take(hn::LoadU(kTag, x + i));
  if (i < count) take(hn::LoadNOr(All(kLowest), kTag, x + i, count - i));
  return hn::AllFalse(kTag, spoiled) ? hn::ReduceMax(kTag, largest)
                                     : std::numeric_limits<float>::quiet_NaN();
}

void Softmax(bool log, const float* x, float* y, int64_t count) {
  // FP32 would lose the small terms of a longer sum.
  constexpr int64_t kLongestSum = 64 * kLanes;
  const Floats top = All(Maximum(x, count));
  double total = 0;
  for (int64_t i = 0; i < count;) {
    const int64_t end = std::min(count, i + kLongestSum);
    Floats sum = All(0);
    for (; i + kLanes <= end; i += kLanes) {
      const Floats e = Exp(hn::Sub(hn::LoadU(kTag, x + i), top));
      sum = hn::Add(sum, e);
      if (!log) hn::StoreU(e, kTag, y + i);
      FetchAhead(x + i);
      FetchAhead(y + i);
    }
    if (i < end) {
      const Floats e = Exp(hn::Sub(hn::LoadNOr(All(kLowest), kTag, x + i, end - i), top));
      sum = hn::Add(sum, e);
      if (!log) hn::StoreN(e, kTag, y + i, end - i);
      i = end;
    }
    total += hn::ReduceSum(kTag, sum);
  }
  const Floats term = All(static_cast<float>(log ? std::log(total) : 1 / total));
  if (log) {
    Map(y, count, [&](Floats v) HWY_ATTR { return hn::Sub(hn::Sub(v, top), term); }, x);
  } else {
    Map(y, count, [&](Floats v) HWY_ATTR { return hn::Mul(v, term); }, y);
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

const Loops* Table() {
  static constexpr Loops kLoops = {Exponentiate, Combine, Softmax, Maximum, Sum, Accumulate};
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
