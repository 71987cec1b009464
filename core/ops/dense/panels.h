// A linear layer's products in INT8, on a CPU that has AVX2 but no VNNI, where oneDNN's take a
// third more multiplications. Thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>

#include "core/ops/dense/kernels.h"

namespace kiln::dense {

// The weights lie in panels of this many columns, one after another. Zeros fill up the last.
inline constexpr int64_t kPanelColumns = 16;

// Four products are summed in 16 bits, which takes a quarter fewer multiplications than
// summing two. So that this never overflows, an input is at most kLargestPanelInput, and among the
// four weights neither the positive nor the negative ones add up to more than kLargestPanelQuad.
inline constexpr int kLargestPanelInput = 127;
inline constexpr int kLargestPanelQuad = INT16_MAX / kLargestPanelInput;
// A step along the depth has two such sums. These are the first one's places; the second's are 2
// further.
inline constexpr int64_t kIntegerStep = 8;
inline constexpr int kQuadPlaces[] = {0, 1, 4, 5};

size_t PanelBytes(int64_t depth);

// From `plain` [depth, columns]. `panels` is aligned to a cache line.
void PackPanels(const int8_t* plain, int64_t depth, int64_t columns, std::byte* panels);

// y = x * panels + bias + residual.
struct PanelsProduct {
  int64_t rows;
  int64_t depth;
  int64_t columns;
  // [rows, depth]. The kIntegerStep bytes after its end must be readable.
  const std::byte* x;
  const std::byte* panels;
  const float* bias;      // Padded.
  const float* residual;  // Null, or laid out like `y`, which it may be.
  float* y;
  int64_t pitch;
  // As in IntegerProducts.
  const RowScale* row_scales;
  const float* totals;
  const float* scales;
};
void MultiplyPanels(const PanelsProduct& product);

}  // namespace kiln::dense
