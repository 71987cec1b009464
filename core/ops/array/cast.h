// Converts elements between any two types, as the op `cast` does.

#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <string_view>
#include <type_traits>

#include "absl/status/statusor.h"
#include "core/tensor/tensor.h"

namespace kiln::array {

// A float that becomes an integer loses its fraction and saturates, and NaN becomes 0.
template <typename To, typename From>
To Converted(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(value);
}

// `to` has as many elements as `from`. Both are aligned.
void CastElements(const Tensor& from, Tensor& to, int threads);

// The attribute `name` as a scalar of the type `dtype`. A float type rounds it, and any other must
// hold it exactly.
absl::StatusOr<Tensor> ScalarOfType(std::string_view name, double value, DType dtype);
absl::StatusOr<Tensor> ScalarOfType(std::string_view name, int64_t value, DType dtype);

}  // namespace kiln::array
