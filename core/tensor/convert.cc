#include "core/tensor/convert.h"

#include <bit>
#include <cmath>
#include <cstring>

namespace kiln {
namespace {

template <typename T>
T Load(const std::byte* data) {
  T value;
  std::memcpy(&value, data, sizeof value);
  return value;
}

template <typename T>
void Store(T value, std::byte* data) {
  std::memcpy(data, &value, sizeof value);
}

uint16_t RoundToBf16(double value) {
  // Going through FP32 rounds twice. Using round-to-odd for the first step keeps the final result
  // correctly rounded.
  const auto narrow = static_cast<float>(value);
  auto bits = std::bit_cast<uint32_t>(narrow);
  if (std::isnan(value)) return (bits >> 16) | 0x40;
  if (narrow != value) bits = (bits - (std::abs(narrow) > std::abs(value) ? 1 : 0)) | 1;
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

}  // namespace

double LoadElement(DType dtype, const std::byte* data) {
  switch (dtype) {
    case DType::kFp32:
      return Load<float>(data);
    case DType::kFp16:
      return Load<_Float16>(data);
    case DType::kBf16:
      return std::bit_cast<float>(uint32_t{Load<uint16_t>(data)} << 16);
    case DType::kFp64:
      return Load<double>(data);
    case DType::kInt8:
      return Load<int8_t>(data);
    case DType::kInt16:
      return Load<int16_t>(data);
    case DType::kInt32:
      return Load<int32_t>(data);
    case DType::kInt64:
      return static_cast<double>(Load<int64_t>(data));
    case DType::kUint8:
    case DType::kBool:
      return Load<uint8_t>(data);
    case DType::kUint16:
      return Load<uint16_t>(data);
    case DType::kUint32:
      return Load<uint32_t>(data);
    case DType::kUint64:
      return static_cast<double>(Load<uint64_t>(data));
  }
  __builtin_unreachable();
}

void StoreFloat(DType dtype, double value, std::byte* data) {
  switch (dtype) {
    case DType::kFp16:
      return Store(static_cast<_Float16>(value), data);
    case DType::kBf16:
      return Store(RoundToBf16(value), data);
    case DType::kFp64:
      return Store(value, data);
    default:
      return Store(static_cast<float>(value), data);
  }
}

Tensor Convert(const Tensor& tensor, DType dtype) {
  const std::byte* source = tensor.bytes().data();
  if (dtype == tensor.dtype()) {
    const bool aligned = reinterpret_cast<uintptr_t>(source) % ElementSize(dtype) == 0;
    return aligned ? tensor : Tensor::CopyOf(tensor.spec(), source);
  }
  Tensor result = Tensor::Allocate({dtype, tensor.shape()});
  std::byte* target = result.mutable_bytes().data();
  const size_t source_step = ElementSize(tensor.dtype());
  const size_t target_step = ElementSize(dtype);
  for (int64_t i = 0, count = tensor.elements(); i < count; ++i) {
    StoreFloat(dtype, LoadElement(tensor.dtype(), source + i * source_step),
               target + i * target_step);
  }
  return result;
}

}  // namespace kiln
