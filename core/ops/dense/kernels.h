// The loops of the dense ops that oneDNN lacks, or would compile anew for each length of sequence.
// Thread-safe. They are Highway kernels, on FP32.

#pragma once

#include <cstdint>

#include "core/ops/interval.h"
#include "core/ops/simd/activation.h"

namespace kiln::dense {

// The most floats in a vector. Arrays that are said to be padded have room for a whole last one.
inline constexpr int64_t kVector = 16;
// The columns of the right side of a product that lie together.
inline constexpr int64_t kPanel = 64;

bool AllFinite(const float* values, int64_t count);

// sums [columns] += row [depth] * matrix [depth, columns], whose rows lie `pitch` apart. `columns`
// is a multiple of 2 * kVector.
void AddRowProduct(const float* row, int64_t depth, const float* matrix, int64_t pitch, float* sums,
                   int64_t columns);

// sums [rows, width] = a [rows, depth] * panel [depth, width], or += if `add`. The rows of `panel`
// are aligned and kPanel apart, and `width` is a multiple of kVector.
struct PanelProduct {
  const float* a;
  int64_t a_pitch;
  int64_t rows;
  int64_t depth;
  const float* panel;
  int64_t width;
  float* sums;
  int64_t sums_pitch = kPanel;
  bool add = true;
};
void MultiplyByPanel(const PanelProduct& product);

// One step of an LSTM for some rows of a batch. A panel holds kVector units' input, forget, output
// and cell gates, in that order.
struct LstmStep {
  int64_t rows;
  int64_t units;
  const float* weights;  // [panels, units, kPanel].
  float* gates;          // Each row's [panels, kPanel] of x * weight + bias. Overwritten.
  int64_t gates_pitch;
  // These three are [rows, panels * kVector].
  const float* hidden;
  float* next_hidden;
  float* cell;
  // Alternate it: the panels that one step read last are still in the cache for the next.
  bool last_panel_first;
};
void StepLstm(const LstmStep& step);

}  // namespace kiln::dense
