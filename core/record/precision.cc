#include "core/record/precision.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "core/tensor/convert.h"

namespace kiln {
namespace {

template <typename T>
absl::Status Overflow(int64_t index, T value, DType dtype) {
  return absl::OutOfRangeError(absl::StrCat("its element ", index, " is ", value,
                                            ", which overflows ", dtype,
                                            "; choose a higher precision"));
}

// The least magnitude that rounds to infinity: halfway from the largest value to the next power
// of 2.
double OverflowThreshold(DType dtype) {
  if (dtype == DType::kFp64) return INFINITY;
  return dtype == DType::kFp16 ? 0x1.ffep15 : 0x1.ffffffp127;
}

// The signed integer of `width` bytes at `data`.
int64_t LoadSigned(const void* data, size_t width) {
  uint64_t bits = 0;
  std::memcpy(&bits, data, width);
  const size_t unused = 64 - 8 * width;
  return static_cast<int64_t>(bits << unused) >> unused;
}

}  // namespace

DType AtPrecision(DType dtype, std::optional<Precision> precision) {
  constexpr DType kFloats[] = {DType::kFp16, DType::kFp32, DType::kFp64};
  constexpr DType kIntegers[] = {DType::kInt16, DType::kInt32, DType::kInt64};
  if (!precision.has_value()) return dtype;
  if (IsFloat(dtype)) return kFloats[static_cast<int>(*precision)];
  return std::ranges::count(kIntegers, dtype) > 0 ? kIntegers[static_cast<int>(*precision)] : dtype;
}

absl::StatusOr<Tensor> AtPrecision(const Tensor& tensor, std::optional<Precision> precision) {
  const DType dtype = AtPrecision(tensor.dtype(), precision);
  if (dtype == tensor.dtype()) return tensor;
  const TensorSpec spec{dtype, tensor.shape()};
  if (const absl::StatusOr<size_t> bytes = spec.CheckedBytes(); !bytes.ok()) return bytes.status();

  Tensor result = Tensor::Allocate(spec);
  const size_t source_width = ElementSize(tensor.dtype());
  const size_t target_width = ElementSize(dtype);
  const bool is_float = IsFloat(dtype);
  const double threshold = OverflowThreshold(dtype);
  for (int64_t i = 0, count = tensor.elements(); i < count; ++i) {
    const std::byte* source = tensor.buffer().get() + i * source_width;
    std::byte* target = result.buffer().get() + i * target_width;
    if (is_float) {
      const double value = LoadElement(tensor.dtype(), source);
      if (std::isfinite(value) && std::abs(value) >= threshold) return Overflow(i, value, dtype);
      StoreFloat(dtype, value, target);
    } else {
      const int64_t value = LoadSigned(source, source_width);
      if (LoadSigned(&value, target_width) != value) return Overflow(i, value, dtype);
      std::memcpy(target, &value, target_width);
    }
  }
  return result;
}

}  // namespace kiln
