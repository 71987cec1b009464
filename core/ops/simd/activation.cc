#include "core/ops/simd/activation.h"

#include <utility>

#include "core/ops/simd/dispatch.h"

// An activation is a long chain of operations, each of which waits for the last. This has GCC
// interleave the chains of several vectors, which makes GELU half as fast again.
#ifndef __clang__
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/ops/simd/activation.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/ops/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {
namespace {

template <Activation::Kind Kind>
HWY_INLINE Floats Activated(Floats x, float slope) {
  if constexpr (Kind == Activation::kRelu) x = hn::Max(All(0), x);
  if constexpr (Kind == Activation::kLeakyRelu) {
    x = hn::IfThenElse(hn::Gt(x, All(0)), x, hn::Mul(x, All(slope)));
  }
  if constexpr (Kind == Activation::kGelu) x = Gelu(x);
  if constexpr (Kind == Activation::kGeluApproximate) x = GeluApproximate(x);
  if constexpr (Kind == Activation::kSilu) x = Silu(x);
  if constexpr (Kind == Activation::kTanh) x = Tanh(x);
  if constexpr (Kind == Activation::kSigmoid) x = Sigmoid(x);
  return x;
}

constexpr int kTogether = 4;

template <Activation::Kind Kind, bool kFetches>
void ActivateAs(float slope, const float* from, float* to, int64_t rows, int64_t columns,
                int64_t pitch) {
  for (int64_t row = 0; row < rows; ++row, from += pitch, to += pitch) {
    int64_t i = 0;
    for (; i + kTogether * kLanes <= columns; i += kTogether * kLanes) {
      Floats values[kTogether];
      HWY_UNROLL(4)
      for (int j = 0; j < kTogether; ++j) {
        values[j] = Activated<Kind>(hn::LoadU(kTag, from + i + j * kLanes), slope);
      }
      HWY_UNROLL(4)
      for (int j = 0; j < kTogether; ++j) {
        hn::StoreU(values[j], kTag, to + i + j * kLanes);
        if (kFetches && j * kLanes % 16 == 0) {
          FetchAhead(from + i + j * kLanes);
          FetchAhead(to + i + j * kLanes);
        }
      }
    }
    for (; i < columns; i += kLanes) {
      StoreUpTo(Activated<Kind>(LoadUpTo(from + i, columns - i), slope), to + i, columns - i);
    }
  }
}

template <bool kFetches>
void ActivateRows(Activation activation, const float* from, float* to, int64_t rows,
                  int64_t columns, int64_t pitch) {
  using enum Activation::Kind;
  static constexpr decltype(&ActivateAs<kRelu, kFetches>) kLoops[] = {
      ActivateAs<kIdentity, kFetches>,
      ActivateAs<kRelu, kFetches>,
      ActivateAs<kLeakyRelu, kFetches>,
      ActivateAs<kGelu, kFetches>,
      ActivateAs<kGeluApproximate, kFetches>,
      ActivateAs<kSilu, kFetches>,
      ActivateAs<kTanh, kFetches>,
      ActivateAs<kSigmoid, kFetches>};
  if (activation.kind == kIdentity && from == to) return;
  // Narrow rows would each leave part of a vector idle.
  if (columns == pitch) columns *= std::exchange(rows, 1);
  kLoops[activation.kind](activation.slope, from, to, rows, columns, pitch);
}

void ActivateCached(Activation activation, const float* from, float* to, int64_t rows,
                    int64_t columns, int64_t pitch) {
  ActivateRows<false>(activation, from, to, rows, columns, pitch);
}

void ActivateUncached(Activation activation, const float* from, float* to, int64_t count) {
  ActivateRows<true>(activation, from, to, 1, count, count);
}

}  // namespace
}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(ActivateCached);
HWY_EXPORT(ActivateUncached);

void Activate(Activation activation, const float* from, float* to, int64_t count) {
  KILN_DISPATCH(ActivateCached)(activation, from, to, 1, count, count);
}

void ActivateAndFetch(Activation activation, const float* from, float* to, int64_t count) {
  KILN_DISPATCH(ActivateUncached)(activation, from, to, count);
}

void ActivateTile(Activation activation, float* tile, int64_t rows, int64_t columns,
                  int64_t pitch) {
  KILN_DISPATCH(ActivateCached)(activation, tile, tile, rows, columns, pitch);
}

}  // namespace kiln
#endif
