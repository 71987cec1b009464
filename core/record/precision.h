// Burn's PrecisionSettings, and tensors narrowed or widened to them. Thread-safe.

#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "core/tensor/tensor.h"

namespace kiln {

// FP16 and INT16, FP32 and INT32, FP64 and INT64.
enum class Precision : uint8_t { kHalf, kFull, kDouble };

// A precision applies to floats and to signed integers of 16 bits or more. Bytes, unsigned integers
// and bools keep their type, as does everything without a precision.
DType AtPrecision(DType dtype, std::optional<Precision> precision);

// Floats round to nearest even. OUT_OF_RANGE if a finite value does not fit.
absl::StatusOr<Tensor> AtPrecision(const Tensor& tensor, std::optional<Precision> precision);

}  // namespace kiln
