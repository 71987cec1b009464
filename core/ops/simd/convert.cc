#include "core/ops/simd/convert.h"

#include <algorithm>

#include "core/ops/simd/dispatch.h"
#include "core/tensor/convert.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/ops/simd/convert.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <typename Half>
void WidenAs(const Half* from, float* to, size_t count) {
  const hn::ScalableTag<float> wide;
  const hn::Rebind<Half, decltype(wide)> narrow;
  const size_t lanes = hn::Lanes(wide);
  size_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    hn::StoreU(hn::PromoteTo(wide, hn::LoadU(narrow, from + i)), wide, to + i);
  }
  if (i == count) return;
  hn::StoreN(hn::PromoteTo(wide, hn::LoadN(narrow, from + i, count - i)), wide, to + i, count - i);
}

template <typename Half>
void NarrowAs(const float* from, Half* to, size_t count) {
  const hn::ScalableTag<float> wide;
  const hn::Rebind<Half, decltype(wide)> narrow;
  const size_t lanes = hn::Lanes(wide);
  size_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    hn::StoreU(hn::DemoteTo(narrow, hn::LoadU(wide, from + i)), narrow, to + i);
  }
  if (i == count) return;
  hn::StoreN(hn::DemoteTo(narrow, hn::LoadN(wide, from + i, count - i)), narrow, to + i, count - i);
}

// Without the instructions, Highway's FP16 has no infinity and no NaN, and does not round.
constexpr bool kHasFp16 = HWY_TARGET <= HWY_AVX2;

void Widen(DType dtype, const std::byte* from, float* to, size_t count) {
  if (dtype == DType::kBf16) {
    WidenAs(reinterpret_cast<const hwy::bfloat16_t*>(from), to, count);
  } else if constexpr (kHasFp16) {
    WidenAs(reinterpret_cast<const hwy::float16_t*>(from), to, count);
  } else {
    for (size_t i = 0; i < count; ++i) to[i] = LoadElement(dtype, from + 2 * i);
  }
}

void Narrow(DType dtype, const float* from, std::byte* to, size_t count) {
  if (dtype == DType::kBf16) {
    NarrowAs(from, reinterpret_cast<hwy::bfloat16_t*>(to), count);
  } else if constexpr (kHasFp16) {
    NarrowAs(from, reinterpret_cast<hwy::float16_t*>(to), count);
  } else {
    for (size_t i = 0; i < count; ++i) StoreFloat(dtype, from[i], to + 2 * i);
  }
}

}  // namespace
}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(Widen);
HWY_EXPORT(Narrow);

void ToFp32(DType dtype, const std::byte* from, float* to, int64_t count) {
  if (dtype == DType::kFp32) {
    std::copy_n(reinterpret_cast<const float*>(from), count, to);
  } else {
    KILN_DISPATCH(Widen)(dtype, from, to, count);
  }
}

void FromFp32(DType dtype, const float* from, std::byte* to, int64_t count) {
  if (dtype == DType::kFp32) {
    std::copy_n(from, count, reinterpret_cast<float*>(to));
  } else {
    KILN_DISPATCH(Narrow)(dtype, from, to, count);
  }
}

}  // namespace kiln
#endif
