// Transposes a matrix of floats. Thread-safe. It is a Highway kernel, since oneDNN's reorder is
// compiled anew for each size.

#pragma once

#include <cstdint>

namespace kiln {

struct TransposeOptions {
  float factor = 1;
  // How many elements on the next matrix lies, to fetch it meanwhile; or 0.
  int64_t from_ahead = 0;
  int64_t to_ahead = 0;
};

// to[column][row] = from[row][column] * factor. A pitch is the distance between rows, and the two
// matrices do not overlap. With a factor of 1 it copies bits, and
// so serves any 4-byte type.
void Transpose(const float* from, int64_t from_pitch, int64_t rows, int64_t columns, float* to,
               int64_t to_pitch, const TransposeOptions& options = {});

}  // namespace kiln
