// Normalizes each column of x [rows, C]: channels-last batch_norm.
//
// This runs on arithmetic.h. oneDNN would compile a primitive for each size of batch that it sums
// over, its FP32 sums drift, and it takes up to three times as long to write y.

#pragma once

#include <cstdint>

#include "core/ops/norm/args.h"
#include "core/ops/norm/signature.h"

namespace kiln::norm {

Scratch ColumnScratch(const Attributes& norm, const TensorSpec& x, int64_t channels);

void NormalizeColumns(const Args& args, int64_t channels);

}  // namespace kiln::norm
