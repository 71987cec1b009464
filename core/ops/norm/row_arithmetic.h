// The inner loops of layer_norm and rms_norm, over FP32. Highway kernels; thread-safe.
//
// They take several rows at once, which share the loads of the weights and hide each other's
// latencies. A row's result does not depend on the rows beside it.

#pragma once

#include <cstdint>
#include <span>

#include "core/ops/norm/arithmetic.h"
#include "core/ops/norm/attributes.h"

namespace kiln::norm {

// Calls are fastest on a multiple of this many rows.
inline constexpr int kRowsTogether = 4;

// The most rows that BackpropagateRows() takes.
inline constexpr int kMostGradientRows = 32;

// What is done to every row. A weight that is null is left out.
struct RowNorm {
  const Attributes& norm;
  int64_t length;
  const float* gamma;
  const float* beta;
};

// Normalizes each row by its own statistics, and stores those in `mean` and `variance` unless null.
void MeasureAndNormalizeRows(const RowNorm& f, const float* x, int64_t rows, Output y, float* mean,
                             float* variance);

// Writes dx for the rows that have these `statistics`, and adds their share to `diff_gamma` and
// `diff_beta`. `f.gamma` may not be null.
void BackpropagateRows(const RowNorm& f, std::span<const Statistics> statistics, const float* x,
                       const float* dy, Output dx, float* diff_gamma, float* diff_beta);

}  // namespace kiln::norm
