// Loops that write a formula of their inputs, for the norms' kernels. Highway includes this once
// for each instruction set.
//
// An output may be an input, but may not otherwise overlap one. An element's result does not depend
// on its place in a run.

#if defined(KILN_NORM_MAP) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_NORM_MAP
#undef KILN_NORM_MAP
#else
#define KILN_NORM_MAP
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "core/ops/norm/arithmetic.h"
#include "core/ops/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::norm::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using kiln::HWY_NAMESPACE::All;
using kiln::HWY_NAMESPACE::FetchAhead;
using kiln::HWY_NAMESPACE::Floats;
using kiln::HWY_NAMESPACE::kLanes;
using kiln::HWY_NAMESPACE::kTag;

inline constexpr int64_t kLineFloats = 16;

// A Xeon waits for each line that it is not told to fetch. Zen does not, and loses a tenth or more
// if it is told to fetch an output or several rows.
inline constexpr bool kFetchesAll = HWY_TARGET <= HWY_AVX3;

HWY_INLINE Floats Evaluate(Affine f, Floats x) {
  return hn::MulAdd(hn::Sub(x, All(f.center)), All(f.scale), All(f.shift));
}

// Streaming a part of a cache line is slower than storing it.
HWY_INLINE bool Streams(Output out, int64_t length) {
  return out.stream && reinterpret_cast<uintptr_t>(out.data) % (kLineFloats * sizeof(float)) == 0 &&
         length % kLineFloats == 0;
}

// out = formula(in...). The first `kFetched` inputs are fetched ahead.
template <int kFetched = 0, typename Formula, typename... Float>
HWY_INLINE void Map(Output out, int64_t count, Formula formula, const Float*... in) {
  float* to = out.data;
  if (count < kLanes) return hn::StoreN(formula(hn::LoadN(kTag, in, count)...), kTag, to, count);
  const auto at = [&](int64_t i) HWY_ATTR { return formula(hn::LoadU(kTag, in + i)...); };
  const auto fetch = [&](int64_t i) HWY_ATTR {
    int input = 0;
    ((input++ < kFetched ? FetchAhead(in + i) : void()), ...);
  };
  if (Streams(out, count)) {
    for (int64_t i = 0; i < count; i += kLineFloats) {
      fetch(i);
#pragma GCC unroll 4
      for (int64_t j = 0; j < kLineFloats; j += kLanes) hn::Stream(at(i + j), kTag, to + i + j);
    }
    return;
  }
  // Whole vectors at the two ends overlap the aligned ones between them, which is faster than
  // masking. They are computed first, since `out` may be an input.
  const int64_t end = count - kLanes;
  const Floats first = at(0);
  const Floats last = at(end);
  int64_t i = kLanes - reinterpret_cast<uintptr_t>(to) / sizeof(float) % kLanes;
  for (; i + kLineFloats <= count; i += kLineFloats) {
    fetch(i);
    if (kFetchesAll && kFetched > 0) FetchAhead(to + i);
#pragma GCC unroll 4
    for (int64_t j = 0; j < kLineFloats; j += kLanes) hn::StoreU(at(i + j), kTag, to + i + j);
  }
  for (; i < end; i += kLanes) hn::StoreU(at(i), kTag, to + i);
  hn::StoreU(first, kTag, to);
  hn::StoreU(last, kTag, to + end);
}

// Reads the vector at `offset` of a run that begins at `start`.
struct WholeLoad {
  HWY_INLINE Floats operator()(const float* start) const { return hn::LoadU(kTag, start + offset); }
  // Asks for it early, on a CPU that needs that.
  HWY_INLINE void Fetch(const float* start) const {
    if constexpr (kFetchesAll) __builtin_prefetch(start + offset);
  }

  int64_t offset;
};

// The same for a run that is shorter than a vector.
struct ShortLoad {
  HWY_INLINE Floats operator()(const float* start) const { return hn::LoadN(kTag, start, count); }
  HWY_INLINE void Fetch(const float* /*start*/) const {}

  int64_t count;
};

// Writes `kRows` rows of `length` together, so that what they share is loaded once. A vector of a
// row is `formula(row, load)`, where `load` is one of those two.
template <int kRows, typename Formula>
HWY_INLINE void MapRows(Output out, int64_t length, Formula formula) {
  struct Column {
    Floats rows[kRows];
  };
  const auto compute = [&](auto load) HWY_ATTR __attribute__((always_inline)) {
    Column column;
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) column.rows[row] = formula(row, load);
    return column;
  };
  const auto store = [&](const Column& column, int64_t i) HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      hn::StoreU(column.rows[row], kTag, out.data + row * length + i);
      if (kFetchesAll) __builtin_prefetch(out.data + (kRows + row) * length + i);
    }
  };
  if (length < kLanes) {
    const Column column = compute(ShortLoad{length});
    for (int row = 0; row < kRows; ++row) {
      hn::StoreN(column.rows[row], kTag, out.data + row * length, length);
    }
  } else if (Streams(out, length)) {
    // One row after another: streaming to several at once takes twice as long.
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      for (int64_t i = 0; i < length; i += kLanes) {
        hn::Stream(formula(row, WholeLoad{i}), kTag, out.data + row * length + i);
      }
    }
  } else {
    // The last vector may overlap the one before it, so both are computed before either is stored.
    int64_t i = 0;
    for (; i + 2 * kLanes < length; i += kLanes) store(compute(WholeLoad{i}), i);
    const Column last = compute(WholeLoad{length - kLanes});
    store(compute(WholeLoad{i}), i);
    store(last, length - kLanes);
  }
}

}  // namespace kiln::norm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
