#include "client/cli/values/elements.h"

#include <array>
#include <charconv>
#include <cmath>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/tensor/convert.h"

namespace kiln {
namespace {

template <typename T>
std::string Shortest(T value) {
  std::array<char, 64> text;
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

std::string FormatNumber(Number value) {
  if (value == std::trunc(value) && value >= -0x1p63L && value < 0x1p64L) {
    return value < 0 ? absl::StrCat(static_cast<int64_t>(value))
                     : absl::StrCat(static_cast<uint64_t>(value));
  }
  return Shortest(static_cast<double>(value));
}

template <typename T>
absl::Status StoreInteger(DType dtype, Number value, std::byte* data) {
  constexpr Number kMin = std::numeric_limits<T>::min();
  constexpr Number kMax = std::numeric_limits<T>::max();
  if (value >= kMin && value <= kMax && value == std::trunc(value)) {
    const auto element = static_cast<T>(value);
    std::memcpy(data, &element, sizeof element);
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(dtype, " holds whole numbers from ",
                                                 FormatNumber(kMin), " to ", FormatNumber(kMax),
                                                 ", but got ", FormatNumber(value)));
}

Number NumberAt(const Tensor& tensor, int64_t offset) {
  return LoadNumber(tensor.dtype(), tensor.buffer().get() + offset * ElementSize(tensor.dtype()));
}

}  // namespace

Number LoadNumber(DType dtype, const std::byte* data) {
  if (dtype != DType::kInt64 && dtype != DType::kUint64) return LoadElement(dtype, data);
  uint64_t bits = 0;
  std::memcpy(&bits, data, sizeof bits);
  if (dtype == DType::kInt64) return static_cast<int64_t>(bits);
  return bits;
}

absl::Status StoreNumber(DType dtype, Number value, std::byte* data) {
  switch (dtype) {
    case DType::kInt8:
      return StoreInteger<int8_t>(dtype, value, data);
    case DType::kInt16:
      return StoreInteger<int16_t>(dtype, value, data);
    case DType::kInt32:
      return StoreInteger<int32_t>(dtype, value, data);
    case DType::kInt64:
      return StoreInteger<int64_t>(dtype, value, data);
    case DType::kUint8:
      return StoreInteger<uint8_t>(dtype, value, data);
    case DType::kUint16:
      return StoreInteger<uint16_t>(dtype, value, data);
    case DType::kUint32:
      return StoreInteger<uint32_t>(dtype, value, data);
    case DType::kUint64:
      return StoreInteger<uint64_t>(dtype, value, data);
    case DType::kBool:
      return StoreInteger<bool>(dtype, value, data);
    default:
      StoreFloat(dtype, static_cast<double>(value), data);
      if (std::isinf(value) || !std::isinf(LoadElement(dtype, data))) return absl::OkStatus();
      return absl::InvalidArgumentError(
          absl::StrCat(FormatNumber(value), " is too large for ", dtype));
  }
}

absl::StatusOr<Tensor> Cast(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  TensorSpec spec{dtype, tensor.shape()};
  if (const absl::StatusOr<size_t> bytes = spec.CheckedBytes(); !bytes.ok()) return bytes.status();
  Tensor result = Tensor::Allocate(std::move(spec));
  std::byte* target = result.mutable_bytes().data();
  for (int64_t i = 0, count = tensor.elements(); i < count; ++i, target += ElementSize(dtype)) {
    if (const absl::Status status = StoreNumber(dtype, NumberAt(tensor, i), target); !status.ok()) {
      return About("at " + FormatShape(IndexOf(i, tensor.shape())), status);
    }
  }
  return result;
}

bool SameNumbers(const Tensor& a, const Tensor& b) {
  for (int64_t i = 0, count = a.elements(); i < count; ++i) {
    const Number x = NumberAt(a, i);
    const Number y = NumberAt(b, i);
    if (x != y && !(std::isnan(x) && std::isnan(y))) return false;
  }
  return true;
}

std::string FormatElement(DType dtype, const std::byte* data) {
  const Number value = LoadNumber(dtype, data);
  if (dtype == DType::kBool) return value != 0 ? "true" : "false";
  if (!IsFloat(dtype)) return FormatNumber(value);
  if (std::isnan(value)) return "\"NaN\"";
  if (std::isinf(value)) return value > 0 ? "\"Infinity\"" : "\"-Infinity\"";
  // JSON parsers take "-0" for the integer 0.
  if (value == 0 && std::signbit(value)) return "-0.0";
  return dtype == DType::kFp64 ? Shortest(static_cast<double>(value))
                               : Shortest(static_cast<float>(value));
}

}  // namespace kiln
