// Normalizes each row of x, where the weights lie along the row: layer_norm and rms_norm.
//
// This runs on row_arithmetic.h. oneDNN compiles a kernel for each length of row, its FP32 sums
// drift, its rms_norm has a wrong gradient, and it is slower in both directions.

#pragma once

#include "core/ops/norm/args.h"
#include "core/ops/norm/signature.h"

namespace kiln::norm {

absl::StatusOr<Outline> InferRows(const Attributes& norm, const NamedSpecs& tensors,
                                  const OpLimits& limits);

void NormalizeRows(const Args& args);

}  // namespace kiln::norm
