// Tensor elements as numbers and as text, without changing a value unnoticed.

#pragma once

#include <cstddef>
#include <limits>
#include <string>

#include "absl/status/statusor.h"
#include "core/tensor/tensor.h"

namespace kiln {

// Holds any element exactly.
using Number = long double;
static_assert(std::numeric_limits<Number>::digits >= 64);

Number LoadNumber(DType dtype, const std::byte* data);

// Writes `value` as one element. A float type takes the nearest value that it has; a value that
// overflows it, or that an integer type does not have exactly, is INVALID_ARGUMENT.
absl::Status StoreNumber(DType dtype, Number value, std::byte* data);

// `tensor` as `dtype`, by StoreNumber's rules.
absl::StatusOr<Tensor> Cast(const Tensor& tensor, DType dtype);

// Whether two tensors of one shape hold equal numbers. NaN equals NaN.
bool SameNumbers(const Tensor& a, const Tensor& b);

// The element as JSON that reads back as the same element.
std::string FormatElement(DType dtype, const std::byte* data);

}  // namespace kiln
