// Conversion between element types, in portable code: for weights and files, not for hot paths.

#pragma once

#include <cstddef>
#include <cstdint>

#include "core/tensor/tensor.h"

namespace kiln {

// The element at `data`, which need not be aligned. Exact, except for integers beyond 2^53.
double LoadElement(DType dtype, const std::byte* data);

// Writes `value` as the float type `dtype`, rounded once, to nearest even. A value too large for
// the type becomes infinite.
void StoreFloat(DType dtype, double value, std::byte* data);

// The tensor converted to `dtype`, and aligned for that type. `dtype` is either the tensor's own or
// a float type. Shares the data if it needs no change.
Tensor Convert(const Tensor& tensor, DType dtype);

}  // namespace kiln
