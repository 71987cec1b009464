// Spreads a vector's outliers over its other elements before it is quantized. Thread-safe.

#pragma once

#include <cstdint>

namespace kiln::dense {

// Multiplies by an orthogonal matrix that depends only on `count`, so two rotated vectors keep
// their dot product. The matrix changes some signs, and then has Hadamard blocks of up to 128. `to`
// may be `from`. It needs AVX2.
void Rotate(const float* from, float* to, int64_t count);

}  // namespace kiln::dense
