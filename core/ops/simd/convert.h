// Takes BF16 and FP16 data to FP32 and back, for the CPUs on which oneDNN has no kernel for them.
// Thread-safe.
//
// These are Highway kernels. oneDNN's reorder is compiled anew for each length, and is scalar code
// for these types unless the CPU computes in them.

#pragma once

#include <cstddef>
#include <cstdint>

#include "core/tensor/dtype.h"

namespace kiln {

// `dtype` is FP32, BF16 or FP16. The two runs are aligned for their types and do not overlap.
void ToFp32(DType dtype, const std::byte* from, float* to, int64_t count);

// Rounds to nearest even. A value too large for `dtype` becomes infinite, and a NaN stays one.
void FromFp32(DType dtype, const float* from, std::byte* to, int64_t count);

}  // namespace kiln
