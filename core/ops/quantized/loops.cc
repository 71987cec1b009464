#include "core/ops/quantized/loops.h"

#include <algorithm>
#include <limits>

#include "core/ops/simd.h"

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

// Output beyond this size will not stay in the caches, so it is written past them, which saves
// reading each line before it is overwritten.
constexpr size_t kStreamedBytes = 8 << 20;

#if HWY_TARGET <= HWY_AVX3_DL

// Holds the table in registers, as four planes with one byte of every entry each. VBMI's permutes
// look those up several times faster than a gather does the entries.
class Lookup {
 public:
  explicit Lookup(const std::array<int32_t, 256>& table) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(table.data());
    for (size_t quarter = 0; quarter < 4; ++quarter) {
      hn::LoadInterleaved4(kBytes, bytes + quarter * 256, planes_[0][quarter], planes_[1][quarter],
                           planes_[2][quarter], planes_[3][quarter]);
    }
  }

  // Calls `use(i, entries)` for the entries of codes[i...], over one stride.
  template <typename Use>
  HWY_INLINE void operator()(const uint8_t* codes, Use use) const {
    // Interleaving works within 128-bit blocks. Transposing first makes it end up in order.
    static constexpr int32_t kTranspose[] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    const Bytes transposed =
        hn::BitCast(kBytes, hn::TableLookupLanes(hn::BitCast(kInts, hn::LoadU(kBytes, codes)),
                                                 hn::SetTableIndices(kInts, kTranspose)));
    const auto upper = hn::Ge(transposed, hn::Set(kBytes, 128));
    const auto index = hn::IndicesFromVec(kBytes, hn::And(transposed, hn::Set(kBytes, 127)));
    const auto find = [&](const Bytes* plane) HWY_ATTR {
      return hn::IfThenElse(upper, hn::TwoTablesLookupLanes(kBytes, plane[2], plane[3], index),
                            hn::TwoTablesLookupLanes(kBytes, plane[0], plane[1], index));
    };
    const Bytes b0 = find(planes_[0]);
    const Bytes b1 = find(planes_[1]);
    const Bytes b2 = find(planes_[2]);
    const Bytes b3 = find(planes_[3]);
    const hn::ScalableTag<uint16_t> halves;
    const auto join = [&](size_t i, auto low, auto high) HWY_ATTR {
      use(i, hn::BitCast(kInts, hn::InterleaveLower(halves, low, high)));
      use(i + kLanes, hn::BitCast(kInts, hn::InterleaveUpper(halves, low, high)));
    };
    join(0, hn::ZipLower(halves, b0, b1), hn::ZipLower(halves, b2, b3));
    join(2 * kLanes, hn::ZipUpper(halves, b0, b1), hn::ZipUpper(halves, b2, b3));
  }

 private:
  Bytes planes_[4][4];
};

#else

class Lookup {
 public:
  explicit Lookup(const std::array<int32_t, 256>& table) : table_(table.data()) {}

  template <typename Use>
  HWY_INLINE void operator()(const uint8_t* codes, Use use) const {
    const hn::Rebind<uint8_t, decltype(kInts)> narrow;
    for (size_t i = 0; i < kFixedPointStride; i += kLanes) {
      use(i, hn::GatherIndex(kInts, table_, hn::PromoteTo(kInts, hn::LoadU(narrow, codes + i))));
    }
  }

 private:
  const int32_t* table_;
};

#endif

template <bool kStream>
HWY_INLINE void NormalizeStride(const Lookup& lookup, const uint8_t* t, const int32_t* scales,
                                const int32_t* offsets, int32_t* result) {
  lookup(t, [=](size_t i, Ints x) HWY_ATTR {
    const Ints product = hn::Mul(x, hn::LoadU(kInts, scales + i));
    // A shift alone would round a negative product down, not toward zero.
    const Ints bias =
        hn::And(hn::BroadcastSignBit(product), hn::Set(kInts, (1 << kFractionBits) - 1));
    const Ints sum = hn::Add(hn::ShiftRight<kFractionBits>(hn::Add(product, bias)),
                             hn::LoadU(kInts, offsets + i));
    if constexpr (kStream) {
      hn::Stream(sum, kInts, result + i);
    } else {
      hn::StoreU(sum, kInts, result + i);
    }
  });
}

template <bool kStream>
HWY_FLATTEN void NormalizeAs(const FixedPointTables& tables, const uint8_t* t, int32_t* result,
                             int64_t begin, int64_t end) {
  const Lookup lookup(tables.inputs);
  const int32_t* scales = tables.scales;
  const int32_t* offsets = tables.offsets;
  const int64_t depth = tables.depth;
  const int64_t advance = kFixedPointStride % depth;
  int64_t channel = begin % depth;
  for (; begin + kFixedPointStride <= end; begin += kFixedPointStride) {
    NormalizeStride<kStream>(lookup, t + begin, scales + channel, offsets + channel,
                             result + begin);
    channel += advance;
    if (channel >= depth) channel -= depth;
  }
  if constexpr (kStream) hwy::FlushStream();

  uint8_t last_codes[kFixedPointStride] = {};
  int32_t last_results[kFixedPointStride];
  std::copy(t + begin, t + end, last_codes);
  NormalizeStride<false>(lookup, last_codes, scales + channel, offsets + channel, last_results);
  std::copy_n(last_results, end - begin, result + begin);
}

void Normalize(const FixedPointTables& tables, const uint8_t* t, int32_t* result, int64_t begin,
               int64_t end) {
  if ((end - begin) * sizeof(int32_t) >= kStreamedBytes && hn::IsAligned(kInts, result + begin)) {
    NormalizeAs<true>(tables, t, result, begin, end);
  } else {
    NormalizeAs<false>(tables, t, result, begin, end);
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

HWY_FLATTEN void FindExtremes(std::span<const uint8_t> codes, size_t width, uint8_t* lowest,
                              uint8_t* highest) {
  std::copy_n(codes.data(), width, lowest);
  std::copy_n(codes.data(), width, highest);
  for (size_t start = width; start < codes.size(); start += width) {
    const uint8_t* row = codes.data() + start;
    ForEachVector(kBytes, std::min(width, codes.size() - start), [=](size_t i, auto n) HWY_ATTR {
      const Bytes values = Read(kBytes, row + i, n);
      Write(hn::Min(values, Read(kBytes, lowest + i, n)), kBytes, lowest + i, n);
      Write(hn::Max(values, Read(kBytes, highest + i, n)), kBytes, highest + i, n);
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
HWY_EXPORT(FindExtremes);
HWY_EXPORT(FindExtent);
HWY_EXPORT(EncodeAny);
HWY_EXPORT(DecodeAny);

void FixedPointBatchNorm(const FixedPointTables& tables, const uint8_t* t, int32_t* result,
                         int64_t begin, int64_t end) {
  KILN_DISPATCH(Normalize)(tables, t, result, begin, end);
}

void ColumnExtremes(std::span<const uint8_t> codes, int64_t width, uint8_t* lowest,
                    uint8_t* highest) {
  KILN_DISPATCH(FindExtremes)(codes, width, lowest, highest);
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
