// Normalizes each column of x [rows, C]: channels-last batch_norm.
//
// oneDNN's batch normalization writes y, on blocks of rows. Sums over the whole batch, and the
// gradient that follows from them, are left to arithmetic.h: oneDNN would compile a primitive for
// each size of batch, and its FP32 sums drift.

#pragma once

#include <cstdint>

#include "core/ops/norm/job.h"
#include "core/ops/norm/signature.h"

namespace kiln::norm {

Scratch ColumnScratch(const Attributes& norm, const TensorSpec& x, int64_t channels);

void NormalizeColumns(const Job& job, int64_t channels);

}  // namespace kiln::norm
