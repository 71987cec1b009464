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

constexpr int64_t kLineFloats = 16;
constexpr int64_t kPageFloats = 1024;

// A Xeon waits for each line that it is not told to fetch. On Zen most such hints only take load
// slots.
constexpr bool kFetchesAll = HWY_TARGET <= HWY_AVX3;

// out = formula(first, rest...).
template <typename Formula, typename... Float>
HWY_INLINE void Map(float* out, int64_t count, Formula formula, const float* first,
                    const Float*... rest) {
  const auto step = [&](int64_t i) HWY_ATTR {
    hn::StoreU(formula(hn::LoadU(kTag, first + i), hn::LoadU(kTag, rest + i)...), kTag, out + i);
  };
  int64_t i = 0;
  for (; i + kLineFloats <= count; i += kLineFloats) {
#pragma GCC unroll 4
    for (int64_t j = 0; j < kLineFloats; j += kLanes) step(i + j);
    // Fetching from a page that is not mapped is slow, and this run may be the buffer's last.
    if (kFetchesAll || i + kPageFloats < count) FetchAhead(first + i);
    if constexpr (kFetchesAll) {
      (FetchAhead(rest + i), ...);
      FetchAhead(out + i);
    }
  }
  for (; i + kLanes <= count; i += kLanes) step(i);
  if (const int64_t left = count - i; left > 0) {
    hn::StoreN(formula(hn::LoadN(kTag, first + i, left), hn::LoadN(kTag, rest + i, left)...), kTag,
               out + i, left);
  }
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

// The terms that are added in FP32 before their sum moves to FP64.
constexpr int kShortSum = 8;

// term(0) + ... + term(kShortSum - 1). In pairs, so that equal terms add up exactly.
template <typename Term>
HWY_INLINE auto ShortSum(Term term) {
  return ((term(0) + term(1)) + (term(2) + term(3))) + ((term(4) + term(5)) + (term(6) + term(7)));
}

double QuickSum(const float* x, int64_t count) {
  if (count < kShortSum * kLanes) return Sum(/*squares=*/false, x, count);
  auto lower = hn::Zero(kWideTag);
  auto upper = hn::Zero(kWideTag);
  int64_t i = 0;
  for (; i + kShortSum * kLanes <= count; i += kShortSum * kLanes) {
    const Floats part = ShortSum([&](int j) HWY_ATTR {
      if (kFetchesAll && j * kLanes % kLineFloats == 0) FetchAhead(x + i + j * kLanes);
      return hn::LoadU(kTag, x + i + j * kLanes);
    });
    lower = hn::Add(lower, hn::PromoteLowerTo(kWideTag, part));
    upper = hn::Add(upper, hn::PromoteUpperTo(kWideTag, part));
  }
  const double sum = hn::ReduceSum(kWideTag, hn::Add(lower, upper));
  if (HWY_UNLIKELY(!std::isfinite(sum))) return Sum(/*squares=*/false, x, count);
  return i == count ? sum : sum + Sum(/*squares=*/false, x + i, count - i);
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

// Adds kShortSum rows to `sums`, and fetches as many again if `more` follow.
void AddShortColumns(const float* x, int64_t stride, bool more, double* sums, int64_t count) {
  const auto add_column = [&](int64_t i) HWY_ATTR {
    const float part = ShortSum([&](int row) HWY_ATTR { return x[row * stride + i]; });
    sums[i] += std::isfinite(part)
                   ? part
                   : ShortSum([&](int row) HWY_ATTR { return double{x[row * stride + i]}; });
  };
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const Floats part =
        ShortSum([&](int row) HWY_ATTR { return hn::LoadU(kTag, x + row * stride + i); });
    if (more && i % kLineFloats == 0) {
#pragma GCC unroll kShortSum
      for (int row = kShortSum; row < 2 * kShortSum; ++row)
        __builtin_prefetch(x + row * stride + i);
    }
    if (HWY_UNLIKELY(!hn::AllTrue(kTag, hn::IsFinite(part)))) {
      for (int64_t lane = 0; lane < kLanes; ++lane) add_column(i + lane);
      continue;
    }
    double* lower = sums + i;
    double* upper = lower + kWideLanes;
    hn::StoreU(hn::Add(hn::LoadU(kWideTag, lower), hn::PromoteLowerTo(kWideTag, part)), kWideTag,
               lower);
    hn::StoreU(hn::Add(hn::LoadU(kWideTag, upper), hn::PromoteUpperTo(kWideTag, part)), kWideTag,
               upper);
  }
  for (; i < count; ++i) add_column(i);
}

void AddRows(const float* x, int64_t rows, int64_t stride, double* sums, int64_t count) {
  int64_t row = 0;
  for (; row + kShortSum <= rows; row += kShortSum) {
    AddShortColumns(x + row * stride, stride, row + 2 * kShortSum <= rows, sums, count);
  }
  for (; row < rows; ++row) Accumulate(/*squares=*/false, x + row * stride, sums, count);
}

void Interleave(const float* x, int64_t rows, int64_t stride, float* y, int64_t count) {
  int64_t i = 0;
  const auto row = [&](int index) HWY_ATTR { return hn::LoadU(kTag, x + index * stride + i); };
  for (; i + kLanes <= count; i += kLanes) {
    if (rows == 2) hn::StoreInterleaved2(row(0), row(1), kTag, y + 2 * i);
    if (rows == 3) hn::StoreInterleaved3(row(0), row(1), row(2), kTag, y + 3 * i);
    if (rows == 4) hn::StoreInterleaved4(row(0), row(1), row(2), row(3), kTag, y + 4 * i);
  }
  for (; i < count; ++i) {
    for (int64_t j = 0; j < rows; ++j) hwy::CopySameSize(x + j * stride + i, y + i * rows + j);
  }
}

void Deinterleave(const float* x, int64_t rows, int64_t stride, float* y, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    Floats v[4] = {};
    if (rows == 2) hn::LoadInterleaved2(kTag, x + 2 * i, v[0], v[1]);
    if (rows == 3) hn::LoadInterleaved3(kTag, x + 3 * i, v[0], v[1], v[2]);
    if (rows == 4) hn::LoadInterleaved4(kTag, x + 4 * i, v[0], v[1], v[2], v[3]);
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) {
      if (j < rows) hn::StoreU(v[j], kTag, y + j * stride + i);
    }
  }
  for (; i < count; ++i) {
    for (int64_t j = 0; j < rows; ++j) hwy::CopySameSize(x + i * rows + j, y + j * stride + i);
  }
}

const Loops* Table() {
  static constexpr Loops kLoops = {Exponentiate, Combine,  Softmax, Maximum,    Sum,
                                   Accumulate,   QuickSum, AddRows, Interleave, Deinterleave};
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
