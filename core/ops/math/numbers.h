// What the ops that take both floats and integers share. They compute in FP32 or in INT64.

#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "absl/status/status.h"
#include "core/errors/invalid.h"
#include "core/ops/simd/as_fp32.h"

namespace kiln::array {

inline DType WorkingType(DType dtype) { return IsFloat(dtype) ? DType::kFp32 : DType::kInt64; }

// A float keeps its type, and every integer gives INT64.
inline DType ResultTypeOf(DType dtype) { return IsFloat(dtype) ? dtype : DType::kInt64; }

// That WorkingType() holds every value of the tensor.
inline absl::Status CheckNumbers(std::string_view name, const TensorSpec& spec) {
  if (spec.dtype != DType::kFp64 && spec.dtype != DType::kUint64) return absl::OkStatus();
  return Invalid(name, " is ", spec.dtype, ", but must have a type that FP32 or INT64 holds");
}

// Calls `visit` with the elements of `tensor` in its WorkingType().
template <typename Visit>
void WithNumbers(const Tensor& tensor, Context& context, Visit visit) {
  const Tensor wide = Widened(tensor, WorkingType(tensor.dtype()), context);
  if (IsFloat(wide.dtype())) {
    visit(wide.values<float>().data());
  } else {
    visit(wide.values<int64_t>().data());
  }
}

template <typename T>
bool IsNan(T value) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(value);
  return false;
}

// In these two, integers wrap.
template <typename T>
T Plus(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<uint64_t>(a) + static_cast<uint64_t>(b);
  } else {
    return a + b;
  }
}

template <typename T>
T Times(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<uint64_t>(a) * static_cast<uint64_t>(b);
  } else {
    return a * b;
  }
}

// These two give NaN if either operand is.
template <typename T>
T Least(T a, T b) {
  return b < a || IsNan(b) ? b : a;
}

template <typename T>
T Greatest(T a, T b) {
  return b > a || IsNan(b) ? b : a;
}

}  // namespace kiln::array
