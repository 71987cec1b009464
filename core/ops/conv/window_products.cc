#include "core/ops/conv/window_products.h"

#include <algorithm>
#include <bit>

#include "core/ops/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/ops/conv/window_products.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/ops/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {
namespace {

// AVX-512, which has twice the registers and quick masked stores.
constexpr bool kWideVectors = kLanes == 16;

int64_t ChoosePanelColumns(int64_t columns) {
  const int64_t vectors = DivideUp(columns, kLanes);
  return kLanes * std::min<int64_t>(vectors, kWideVectors ? 4 : vectors == 3 ? 3 : 2);
}

// A NaN survives Max() by being its second operand.
HWY_INLINE Floats RectifiedBy(float slope, Floats v) {
  if (slope == 0) return hn::Max(hn::Zero(kTag), v);
  return hn::IfNegativeThenElse(v, hn::Mul(v, All(slope)), v);
}

// AMD's masked stores take longer than this loop.
HWY_INLINE void StoreFirst(Floats v, float* to, int64_t count) {
  if (kWideVectors || count >= kLanes) return StoreUpTo(v, to, count);
  HWY_ALIGN float lanes[kLanes];
  hn::Store(v, kTag, lanes);
  HWY_UNROLL(8)
  for (int i = 0; i < kLanes - 1; ++i) {
    if (i == count) break;
    to[i] = lanes[i];
  }
}

// For sums whose last vector overhangs the columns.
HWY_NOINLINE void FinishPart(const WindowProduct& product, Interval rows, const float* sums,
                             int64_t pitch) {
  for (int64_t column = 0; column < product.columns; column += kLanes) {
    const int64_t left = product.columns - column;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t at = row * product.y_pitch + column;
      Floats sum = hn::Load(kTag, sums + (row - rows.begin) * pitch + column);
      if (product.residual != nullptr) sum = hn::Add(sum, LoadUpTo(product.residual + at, left));
      StoreFirst(RectifiedBy(product.after.slope, sum), product.y + at, left);
    }
  }
}

template <int kRows, int kVectors>
HWY_INLINE void FinishSums(const WindowProduct& product, int64_t row, Floats* sums) {
  constexpr int kSums = kRows * kVectors;
  if (product.columns < kVectors * kLanes) {
    HWY_ALIGN float spilled[kSums * kLanes];
    HWY_UNROLL(24)
    for (int i = 0; i < kSums; ++i) hn::Store(sums[i], kTag, spilled + i * kLanes);
    return FinishPart(product, {row, row + kRows}, spilled, kVectors * kLanes);
  }
  const int64_t pitch = product.y_pitch;
  if (product.residual != nullptr) {
    const float* residual = product.residual + row * pitch;
    HWY_UNROLL(24)
    for (int i = 0; i < kSums; ++i) {
      sums[i] = hn::Add(sums[i],
                        hn::LoadU(kTag, residual + i / kVectors * pitch + i % kVectors * kLanes));
    }
  }
  float* y = product.y + row * pitch;
  const auto store = [&](auto activated) HWY_ATTR {
    HWY_UNROLL(24)
    for (int i = 0; i < kSums; ++i) {
      hn::StoreU(activated(sums[i]), kTag, y + i / kVectors * pitch + i % kVectors * kLanes);
    }
  };
  const float slope = product.after.slope;
  if (slope == 1) return store([](Floats v) HWY_ATTR { return v; });
  if (slope == 0) return store([](Floats v) HWY_ATTR { return RectifiedBy(0, v); });
  store([slope](Floats v) HWY_ATTR { return RectifiedBy(slope, v); });
}

// Adds the products of the `depth` steps from `k` on.
template <int kRows, int kVectors>
HWY_INLINE void AddSteps(const WindowProduct& product, const float* const* windows, int64_t k,
                         int64_t depth, Floats* sums) {
  const int64_t pitch = product.weights_pitch;
  const float* weights = product.weights + k * pitch;
  const int32_t* offset = product.offsets + k;
  const int32_t* const end = offset + depth;
  while (true) {
    const int64_t at = *offset;
    Floats factors[kVectors];
    HWY_UNROLL(4)
    for (int j = 0; j < kVectors; ++j) factors[j] = hn::LoadU(kTag, weights + j * kLanes);
    HWY_UNROLL(24)
    for (int i = 0; i < kRows * kVectors; ++i) {
      sums[i] = hn::MulAdd(All(windows[i / kVectors][at]), factors[i % kVectors], sums[i]);
    }
    if (++offset == end) return;
    weights += pitch;
  }
}

// A lookahead advances this often. More lines at once would fill the CPU's queue of misses.
constexpr int64_t kStepsPerAdvance = 32;

// Multiplies kRows at a time from `row` on, while there are so many. Returns the first that is
// left.
template <int kRows, int kVectors, bool kFetches = false>
HWY_NOINLINE HWY_FLATTEN int64_t MultiplyRows(const WindowProduct& product, int64_t row) {
  for (; row + kRows <= product.rows; row += kRows) {
    const float* windows[kRows];
    Floats sums[kRows * kVectors];
    HWY_UNROLL(8)
    for (int i = 0; i < kRows; ++i) {
      windows[i] = product.x + product.starts[row + i];
      const float* first = product.first + (row + i) * product.first_pitch;
      HWY_UNROLL(4)
      for (int j = 0; j < kVectors; ++j)
        sums[i * kVectors + j] = hn::LoadU(kTag, first + j * kLanes);
    }
    if constexpr (kFetches) {
      int64_t k = 0;
      do {
        const int64_t steps = std::min(product.depth - k, kStepsPerAdvance);
        product.lookahead->Advance(steps);
        AddSteps<kRows, kVectors>(product, windows, k, steps, sums);
        k += steps;
      } while (k < product.depth);
    } else {
      AddSteps<kRows, kVectors>(product, windows, 0, product.depth, sums);
    }
    FinishSums<kRows, kVectors>(product, row, sums);
  }
  return row;
}

template <int kRows, int kVectors>
void MultiplyVectors(const WindowProduct& product) {
  int64_t row = 0;
  // Only the widest panels have weights enough to be worth fetching.
  if constexpr (kVectors == (kWideVectors ? 4 : 2)) {
    if (product.lookahead != nullptr) row = MultiplyRows<kRows, kVectors, true>(product, row);
  }
  if (product.rows - row >= kRows) row = MultiplyRows<kRows, kVectors>(product, row);
  if (product.rows - row >= 4) row = MultiplyRows<4, kVectors>(product, row);
  if (product.rows - row >= 2) row = MultiplyRows<2, kVectors>(product, row);
  if (row < product.rows) MultiplyRows<1, kVectors>(product, row);
}

void MultiplyAnyWindows(const WindowProduct& product) {
  const int64_t vectors = DivideUp(product.columns, kLanes);
  if (vectors == 1) return MultiplyVectors<8, 1>(product);
  if (vectors == 2) return MultiplyVectors<6, 2>(product);
  if constexpr (kWideVectors) {
    if (vectors == 4) return MultiplyVectors<6, 4>(product);
  }
  MultiplyVectors<kWideVectors ? 6 : 4, 3>(product);
}

void DotAnyWindows(const WindowProduct product) {
  constexpr int kRows = 6;
  const hn::CappedTag<float, kDotRun> tag;
  const float slope = product.after.slope;
  for (int64_t row = 0; row < product.rows; row += kRows) {
    const float* windows[kRows];
    hn::Vec<decltype(tag)> sums[kRows];
    HWY_UNROLL(6)
    for (int i = 0; i < kRows; ++i) {
      windows[i] = product.x + product.starts[std::min(row + i, product.rows - 1)];
      sums[i] = hn::Zero(tag);
    }
    for (int64_t k = 0; k < product.depth; k += hn::MaxLanes(tag)) {
      const auto factors = hn::LoadU(tag, product.weights + k);
      HWY_UNROLL(6)
      for (int i = 0; i < kRows; ++i) {
        sums[i] = hn::MulAdd(hn::LoadU(tag, windows[i] + product.offsets[k]), factors, sums[i]);
      }
    }
    HWY_UNROLL(6)
    for (int i = 0; i < kRows; ++i) {
      if (row + i == product.rows) break;
      const int64_t at = (row + i) * product.y_pitch;
      float sum = hn::ReduceSum(tag, sums[i]) + *product.first;
      if (product.residual != nullptr) sum += product.residual[at];
      product.y[at] = hn::GetLane(RectifiedBy(slope, All(sum)));
    }
  }
}

template <typename Activated>
HWY_INLINE void CopyFrames(const float* from, int64_t from_pitch, const StagedFrames to,
                           Activated activated) {
  const int64_t whole = to.channels / kLanes * kLanes;
  for (int64_t frame = 0; frame < to.count; ++frame) {
    const float* source = from + frame * from_pitch;
    float* target = to.data + frame * to.pitch;
    for (int64_t i = 0; i < whole; i += kLanes) {
      hn::StoreU(activated(hn::LoadU(kTag, source + i)), kTag, target + i);
    }
    if (const int64_t left = to.channels - whole; left > 0) {
      StoreFirst(activated(hn::LoadN(kTag, source + whole, left)), target + whole, left);
    }
  }
}

HWY_FLATTEN void StageAnyFrames(const float* from, int64_t from_pitch, Rectifier rectifier,
                                Interval inside, const StagedFrames& to) {
  std::fill_n(to.data, inside.begin * to.pitch, 0.0F);
  std::fill(to.data + inside.end * to.pitch, to.data + to.count * to.pitch, 0.0F);
  StagedFrames filled = {to.data + inside.begin * to.pitch, inside.size(), to.channels, to.pitch};
  if (rectifier.identity() && from == filled.data) return;
  if (from_pitch == to.channels && to.pitch == to.channels) {
    filled.channels *= filled.count;
    filled.count = 1;
  }
  const float slope = rectifier.slope;
  if (slope == 1) return CopyFrames(from, from_pitch, filled, [](Floats v) HWY_ATTR { return v; });
  CopyFrames(from, from_pitch, filled,
             [slope](Floats v) HWY_ATTR { return RectifiedBy(slope, v); });
}

bool SubtractAnyNeighbours(const StagedFrames from, float limit, float* to) {
  // As integers, magnitudes keep their order, and a NaN comes last.
  const hn::RebindToSigned<Tag> integers;
  auto largest = hn::Zero(integers);
  for (int64_t frame = 0; frame < from.count; frame += 2) {
    // Beyond the end, a frame stands in for its own neighbour.
    const float* even = from.data + frame * from.pitch;
    const float* odd = frame + 1 < from.count ? even + from.pitch : even;
    const float* next = frame + 2 < from.count ? odd + from.pitch : odd;
    float* first = to + frame * from.pitch;
    float* second = first + (odd - even);
    for (int64_t i = 0; i < from.channels; i += kLanes) {
      const int64_t left = from.channels - i;
      const Floats a = LoadUpTo(even + i, left);
      const Floats b = LoadUpTo(odd + i, left);
      StoreFirst(hn::Sub(a, b), first + i, left);
      StoreFirst(hn::Sub(LoadUpTo(next + i, left), b), second + i, left);
      largest = hn::Max(
          largest, hn::Max(hn::BitCast(integers, hn::Abs(a)), hn::BitCast(integers, hn::Abs(b))));
    }
  }
  return std::bit_cast<float>(hn::ReduceMax(integers, largest)) < limit;
}

}  // namespace
}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(ChoosePanelColumns);
HWY_EXPORT(MultiplyAnyWindows);
HWY_EXPORT(DotAnyWindows);
HWY_EXPORT(StageAnyFrames);
HWY_EXPORT(SubtractAnyNeighbours);

int64_t PanelColumnsFor(int64_t columns) { return KILN_DISPATCH(ChoosePanelColumns)(columns); }

void MultiplyWindows(const WindowProduct& product) { KILN_DISPATCH(MultiplyAnyWindows)(product); }

void DotWindows(const WindowProduct& product) { KILN_DISPATCH(DotAnyWindows)(product); }

void StageFrames(const float* from, int64_t from_pitch, Rectifier rectifier, Interval inside,
                 const StagedFrames& to) {
  KILN_DISPATCH(StageAnyFrames)(from, from_pitch, rectifier, inside, to);
}

bool SubtractNeighbours(const StagedFrames& from, float limit, float* to) {
  return KILN_DISPATCH(SubtractAnyNeighbours)(from, limit, to);
}

}  // namespace kiln
#endif
