#include "core/ops/quantized/loops.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "core/ops/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/ops/quantized/loops.cc"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<uint8_t> kBytes;
constexpr hn::ScalableTag<int32_t> kInts;
constexpr hn::ScalableTag<float> kFloats;
constexpr size_t kLanes = hn::MaxLanes(kInts);
using Bytes = hn::Vec<decltype(kBytes)>;
using Ints = hn::Vec<decltype(kInts)>;
using Floats = hn::Vec<decltype(kFloats)>;

// The CPU's own prefetcher stops at each page, so the loop asks for its data this many elements
// early.
constexpr int64_t kLookAhead = 1024;
constexpr int64_t kLineBytes = 64;

// A sum with this has no fraction, and holds the integer in its low bits.
constexpr float kRounder = 0x1.8p23F;

// What counting codes from the one nearest 0 adds to them.
double Origin(const Grid& grid) {
  return grid.step == 0 ? 0 : std::round(std::clamp(grid.base / grid.step, -0x1p22, 0x1p22));
}

// Three ways to multiply the FixedPointTables::inputs of codes by scales, each faster than the one
// before. This one always works, and the others if Reproduces() says so.
struct Gather {
  HWY_INLINE Ints operator()(Ints codes, Ints scales) const {
    return hn::Mul(hn::GatherIndex(kInts, table, codes), scales);
  }

  const int32_t* table;
};

// Nearly always right for values within 2048, on a CPU that fuses a multiply and an add.
class Evaluate {
 public:
  // From the origin, and with the step split in two, all but the last term are small. Only the last
  // sum then rounds by much, as TensorFlow's narrowing does.
  explicit Evaluate(const Grid& grid) {
    const double origin = Origin(grid);
    const auto step = static_cast<float>(grid.step);
    origin_ = hn::Set(kInts, static_cast<int32_t>(origin));
    step_ = hn::Set(kFloats, step);
    step_rest_ = hn::Set(kFloats, static_cast<float>(grid.step - step));
    base_rest_ = hn::Set(kFloats, static_cast<float>(grid.Value(-origin)));
  }

  HWY_INLINE Ints operator()(Ints codes, Ints scales) const {
    const Floats steps = hn::ConvertTo(kFloats, hn::Add(codes, origin_));
    const Floats value = hn::MulAdd(steps, step_, hn::MulAdd(steps, step_rest_, base_rest_));
    // The factor is the float below 2^kFractionBits, which sends ties toward 0.
    const Floats rounder = hn::Set(kFloats, kRounder);
    const Floats sum = hn::MulAdd(value, hn::Set(kFloats, 0x1.fffffep10F), rounder);
    return hn::Mul(hn::Sub(hn::BitCast(kInts, sum), hn::BitCast(kInts, rounder)), scales);
  }

 private:
  Ints origin_;
  Floats step_;
  Floats step_rest_;
  Floats base_rest_;
};

// Rounds once and multiplies in 16 bits, so it takes ShortChannel::factors. Right for most ranges
// within 16.
class EvaluateShort {
 public:
  explicit EvaluateShort(const Grid& grid)
      : origin_(hn::Set(kInts, static_cast<int32_t>(Origin(grid)))),
        step_(hn::Set(kFloats, static_cast<float>(grid.step) * (1 << kFractionBits))) {}

  HWY_INLINE Ints operator()(Ints codes, Ints factors) const {
    const hn::Repartition<int16_t, decltype(kInts)> shorts;
    const Floats steps = hn::ConvertTo(kFloats, hn::Add(codes, origin_));
    const Floats sum = hn::MulAdd(steps, step_, hn::Set(kFloats, kRounder));
    return hn::WidenMulPairwiseAdd(kInts, hn::BitCast(shorts, sum), hn::BitCast(shorts, factors));
  }

 private:
  Ints origin_;
  Floats step_;
};

template <typename Multiply>
HWY_INLINE bool Reproduces(const Multiply& multiply, const std::array<int32_t, 256>& table) {
  for (size_t code = 0; code < table.size(); code += kLanes) {
    const Ints values = multiply(hn::Iota(kInts, code), hn::Set(kInts, 1));
    if (!hn::AllTrue(kInts, hn::Eq(values, hn::LoadU(kInts, &table[code])))) return false;
  }
  return true;
}

// A bare shift would round a negative product down, not toward zero.
HWY_INLINE Ints DropFraction(Ints product) {
#if HWY_TARGET <= HWY_AVX3
  const Ints fraction = hn::Set(kInts, (1 << kFractionBits) - 1);
  return hn::ShiftRight<kFractionBits>(
      hn::MaskedAddOr(product, hn::IsNegative(product), product, fraction));
#else
  const hn::RebindToUnsigned<decltype(kInts)> unsigned_ints;
  const auto size = hn::ShiftRight<kFractionBits>(hn::BitCast(unsigned_ints, hn::Abs(product)));
  return hn::IfNegativeThenNegOrUndefIfZero(product, hn::BitCast(kInts, size));
#endif
}

template <typename Code>
HWY_INLINE Ints LoadCodes(const Code* t) {
  return hn::PromoteTo(kInts, hn::LoadU(hn::Rebind<Code, decltype(kInts)>(), t));
}

// Calls `map(codes, channel, results)` on each kCodeStride elements of `run`, the first of which is
// in `channel`. The last few go through padded copies.
template <bool kStream, typename Code, typename Result, typename Map>
HWY_FLATTEN void ForEachStride(const Map map, int64_t depth, const Code* t, Result* result,
                               CodeRun run) {
  const int64_t advance = kCodeStride % depth;
  int64_t channel = run.begin % depth;
  int64_t i = run.begin;
  for (; i + kCodeStride <= run.end; i += kCodeStride) {
    if (const int64_t ahead = i + kLookAhead; !kStream && ahead + kCodeStride <= run.end) {
      hwy::Prefetch(t + ahead);
      HWY_UNROLL(4)
      for (size_t j = 0; j < kCodeStride; j += kLineBytes / sizeof(Result)) {
        hwy::Prefetch(result + ahead + j);
      }
    }
    map(t + i, channel, result + i);
    channel += advance;
    if (channel >= depth) channel -= depth;
  }
  if constexpr (kStream) hwy::FlushStream();
  if (i == run.end) return;
  Code last_codes[kCodeStride] = {};
  HWY_ALIGN Result last_results[kCodeStride];
  std::copy(t + i, t + run.end, last_codes);
  map(last_codes, channel, last_results);
  std::copy_n(last_results, run.end - i, result + i);
}

// Each vector of the result is `formula(codes, channel)`.
template <typename Code, typename Formula>
HWY_INLINE void MapToInts(Formula formula, int64_t depth, const Code* t, int32_t* result,
                          CodeRun run) {
  const auto map = [&](auto streams) HWY_ATTR {
    constexpr bool kStream = decltype(streams)::value;
    const auto stride = [formula](const Code* codes, int64_t channel, int32_t* out) HWY_ATTR {
      HWY_UNROLL(8)
      for (size_t i = 0; i < kCodeStride; i += kLanes) {
        const Ints values = formula(LoadCodes(codes + i), channel + i);
        if constexpr (kStream) {
          hn::Stream(values, kInts, out + i);
        } else {
          hn::StoreU(values, kInts, out + i);
        }
      }
    };
    ForEachStride<kStream>(stride, depth, t, result, run);
  };
  if (run.stream && hn::IsAligned(kInts, result + run.begin)) {
    map(std::true_type());
  } else {
    map(std::false_type());
  }
}

void Normalize(const FixedPointTables& tables, const uint8_t* t, int32_t* result, CodeRun run) {
  const auto map_with = [&](const auto& multiply) HWY_ATTR {
    const auto formula = [multiply, scales = tables.scales, offsets = tables.offsets](
                             Ints codes, int64_t c) HWY_ATTR {
      return hn::Add(DropFraction(multiply(codes, hn::LoadU(kInts, scales + c))),
                     hn::LoadU(kInts, offsets + c));
    };
    MapToInts(formula, tables.depth, t, result, run);
  };
  if (const EvaluateShort quick(tables.grid);
      tables.short_factors != nullptr && Reproduces(quick, tables.inputs)) {
    const auto formula = [quick, factors = tables.short_factors, addends = tables.short_addends](
                             Ints codes, int64_t c) HWY_ATTR {
      return hn::ShiftRight<kFractionBits>(
          hn::Add(quick(codes, hn::LoadU(kInts, factors + c)), hn::LoadU(kInts, addends + c)));
    };
    MapToInts(formula, tables.depth, t, result, run);
  } else if (const Evaluate evaluate(tables.grid); Reproduces(evaluate, tables.inputs)) {
    map_with(evaluate);
  } else {
    map_with(Gather{tables.inputs.data()});
  }
}

template <typename Code>
void FollowLinesFrom(const LineTables& tables, const Code* t, std::byte* result, CodeRun run) {
  const auto line = [slopes = tables.slopes, offsets = tables.offsets](Floats x,
                                                                       int64_t c) HWY_ATTR {
    return hn::MulAdd(x, hn::LoadU(kFloats, slopes + c), hn::LoadU(kFloats, offsets + c));
  };
  if (tables.to != DType::kInt32) {
    const Bytes to_code = hn::Set(kBytes, tables.to == DType::kInt8 ? 0x80 : 0);
    const auto stride = [=](const Code* codes, int64_t channel, uint8_t* out) HWY_ATTR {
      const auto ints = [&](size_t i) HWY_ATTR {
        return hn::ConvertInRangeTo(
            kInts, line(hn::ConvertTo(kFloats, LoadCodes(codes + i)), channel + i));
      };
      const auto shorts = [&](size_t i) HWY_ATTR {
        return hn::OrderedDemote2To(hn::ScalableTag<int16_t>(), ints(i), ints(i + kLanes));
      };
      HWY_UNROLL(2)
      for (size_t i = 0; i < kCodeStride; i += 4 * kLanes) {
        const Bytes levels = hn::OrderedDemote2To(kBytes, shorts(i), shorts(i + 2 * kLanes));
        hn::StoreU(hn::Xor(levels, to_code), kBytes, out + i);
      }
    };
    return ForEachStride<false>(stride, tables.depth, t, reinterpret_cast<uint8_t*>(result), run);
  }
  // x86 converts whatever is out of range to the lowest integer, so only the top needs a bound.
  const auto saturate = [](Floats y) HWY_ATTR {
    return hn::ConvertInRangeTo(kInts, hn::Min(y, hn::Set(kFloats, INT32_MAX - 127)));
  };
  const auto direct = [=](Ints codes, int64_t c)
                          HWY_ATTR { return saturate(line(hn::ConvertTo(kFloats, codes), c)); };
  const auto centered = [=, centers = tables.centers](Ints codes, int64_t c) HWY_ATTR {
    return saturate(
        line(hn::Sub(hn::ConvertTo(kFloats, codes), hn::LoadU(kFloats, centers + c)), c));
  };
  auto* out = reinterpret_cast<int32_t*>(result);
  if (tables.centers == nullptr) return MapToInts(direct, tables.depth, t, out, run);
  MapToInts(centered, tables.depth, t, out, run);
}

void FollowAnyLines(const LineTables& tables, const std::byte* t, std::byte* result, CodeRun run) {
  if (tables.from == DType::kInt8) {
    FollowLinesFrom(tables, reinterpret_cast<const int8_t*>(t), result, run);
  } else {
    FollowLinesFrom(tables, reinterpret_cast<const uint8_t*>(t), result, run);
  }
}

struct Whole {};

// Calls `step(i, n)` for each vector of [0, count). `n`, for Read() and Write(), is Whole or the
// length of a partial last vector; so only that one pays for masking.
template <typename Tag, typename Step>
HWY_INLINE void ForEachVector(Tag tag, size_t count, Step step) {
  size_t i = 0;
  for (; i + hn::Lanes(tag) <= count; i += hn::Lanes(tag)) step(i, Whole());
  if (i < count) step(i, count - i);
}

template <typename Tag>
HWY_INLINE auto Read(Tag tag, const hn::TFromD<Tag>* from, Whole /*count*/) {
  return hn::LoadU(tag, from);
}
template <typename Tag>
HWY_INLINE auto Read(Tag tag, const hn::TFromD<Tag>* from, size_t count) {
  return hn::LoadN(tag, from, count);
}
template <typename Tag>
HWY_INLINE void Write(hn::Vec<Tag> values, Tag tag, hn::TFromD<Tag>* to, Whole /*count*/) {
  hn::StoreU(values, tag, to);
}
template <typename Tag>
HWY_INLINE void Write(hn::Vec<Tag> values, Tag tag, hn::TFromD<Tag>* to, size_t count) {
  hn::StoreN(values, tag, to, count);
}

HWY_FLATTEN void FindExtremes(std::span<const uint8_t> codes, DType type, size_t width,
                              uint8_t* lowest, uint8_t* highest) {
  const Bytes to_level = hn::Set(kBytes, type == DType::kInt8 ? 0x80 : 0);
  std::fill_n(lowest, width, UINT8_MAX);
  std::fill_n(highest, width, 0);
  for (size_t start = 0; start < codes.size(); start += width) {
    const uint8_t* row = codes.data() + start;
    ForEachVector(kBytes, std::min(width, codes.size() - start), [=](size_t i, auto n) HWY_ATTR {
      const Bytes levels = hn::Xor(Read(kBytes, row + i, n), to_level);
      Write(hn::Min(levels, Read(kBytes, lowest + i, n)), kBytes, lowest + i, n);
      Write(hn::Max(levels, Read(kBytes, highest + i, n)), kBytes, highest + i, n);
    });
  }
}

HWY_FLATTEN void FindExtent(std::span<const float> x, Extent& extent) {
  auto min = hn::Set(kFloats, extent.min);
  auto max = hn::Set(kFloats, extent.max);
  auto finite = hn::FirstN(kFloats, kLanes);
  ForEachVector(kFloats, x.size(), [&](size_t i, auto n) HWY_ATTR {
    const auto values = Read(kFloats, x.data() + i, n);
    min = hn::Min(min, values);
    max = hn::Max(max, values);
    finite = hn::And(finite, hn::IsFinite(values));
  });
  extent = {hn::ReduceMin(kFloats, min), hn::ReduceMax(kFloats, max),
            extent.finite && hn::AllTrue(kFloats, finite)};
}

template <typename Code>
HWY_FLATTEN bool EncodeAs(std::span<const float> x, float scale, float shift, Code* codes) {
  const hn::Rebind<Code, decltype(kInts)> narrow;
  const auto lowest = hn::Set(kFloats, std::numeric_limits<Code>::min());
  // The highest code that FP32 holds.
  const auto highest =
      hn::Set(kFloats, sizeof(Code) == 1 ? std::numeric_limits<Code>::max() : INT32_MAX - 127);
  // Adding a whole half would carry the float just below a half up to 1.
  const auto almost_half = hn::Set(kFloats, 0x1.fffffep-2F);
  auto any_nan = hn::MaskFalse(kFloats);
  ForEachVector(kFloats, x.size(), [&](size_t i, auto n) HWY_ATTR {
    auto value = hn::Mul(Read(kFloats, x.data() + i, n), hn::Set(kFloats, scale));
    const auto nan = hn::IsNaN(value);
    any_nan = hn::Or(any_nan, nan);
    value = hn::IfThenZeroElse(nan, value);
    value = hn::Trunc(hn::Add(value, hn::CopySignToAbs(almost_half, value)));
    value = hn::Clamp(hn::Sub(value, hn::Set(kFloats, shift)), lowest, highest);
    const Ints whole = hn::ConvertInRangeTo(kInts, value);
    if constexpr (sizeof(Code) == 1) {
      Write(hn::DemoteTo(narrow, whole), narrow, codes + i, n);
    } else {
      Write(whole, narrow, codes + i, n);
    }
  });
  return !hn::AllFalse(kFloats, any_nan);
}

bool EncodeAny(std::span<const float> x, float scale, float shift, DType type, std::byte* codes) {
  if (type == DType::kUint8) return EncodeAs(x, scale, shift, reinterpret_cast<uint8_t*>(codes));
  if (type == DType::kInt8) return EncodeAs(x, scale, shift, reinterpret_cast<int8_t*>(codes));
  return EncodeAs(x, scale, shift, reinterpret_cast<int32_t*>(codes));
}

template <typename Code>
HWY_FLATTEN void DecodeAs(const Code* codes, float step, float shift, std::span<float> y) {
  const hn::Rebind<Code, decltype(kInts)> narrow;
  ForEachVector(kFloats, y.size(), [=](size_t i, auto n) HWY_ATTR {
    Ints whole;
    if constexpr (sizeof(Code) == 1) {
      whole = hn::PromoteTo(kInts, Read(narrow, codes + i, n));
    } else {
      whole = Read(narrow, codes + i, n);
    }
    const auto product = hn::Mul(hn::ConvertTo(kFloats, whole), hn::Set(kFloats, step));
    Write(hn::Add(product, hn::Set(kFloats, shift)), kFloats, y.data() + i, n);
  });
}

void DecodeAny(const std::byte* codes, DType type, float step, float shift, std::span<float> y) {
  if (type == DType::kUint8) {
    DecodeAs(reinterpret_cast<const uint8_t*>(codes), step, shift, y);
  } else if (type == DType::kInt8) {
    DecodeAs(reinterpret_cast<const int8_t*>(codes), step, shift, y);
  } else {
    DecodeAs(reinterpret_cast<const int32_t*>(codes), step, shift, y);
  }
}

}  // namespace
}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(Normalize);
HWY_EXPORT(FollowAnyLines);
HWY_EXPORT(FindExtremes);
HWY_EXPORT(FindExtent);
HWY_EXPORT(EncodeAny);
HWY_EXPORT(DecodeAny);

void FixedPointBatchNorm(const FixedPointTables& tables, const uint8_t* t, int32_t* result,
                         CodeRun run) {
  KILN_DISPATCH(Normalize)(tables, t, result, run);
}

void FollowLines(const LineTables& tables, const std::byte* t, std::byte* result, CodeRun run) {
  KILN_DISPATCH(FollowAnyLines)(tables, t, result, run);
}

void ColumnExtremes(std::span<const uint8_t> codes, DType type, int64_t width, uint8_t* lowest,
                    uint8_t* highest) {
  KILN_DISPATCH(FindExtremes)(codes, type, width, lowest, highest);
}

void Extend(std::span<const float> x, Extent& extent) { KILN_DISPATCH(FindExtent)(x, extent); }

bool Encode(std::span<const float> x, float scale, float shift, DType type, std::byte* codes) {
  return KILN_DISPATCH(EncodeAny)(x, scale, shift, type, codes);
}

void Decode(const std::byte* codes, DType type, float step, float shift, std::span<float> y) {
  KILN_DISPATCH(DecodeAny)(codes, type, step, shift, y);
}

}  // namespace kiln
#endif
