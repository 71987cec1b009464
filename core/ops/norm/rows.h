// Normalizes each row of x, where the weights lie along the row: layer_norm and rms_norm.
//
// This is oneDNN's layer normalization, on blocks of rows. It leaves to arithmetic.h:
//  - a row whose statistics show that oneDNN's FP32 sums cannot be trusted on it;
//  - very long rows, over which those sums drift, and for which oneDNN makes megabytes of code;
//  - rms_norm's gradient, from which oneDNN subtracts a term that only layer_norm has;
//  - epsilon_outside_sqrt, which it lacks.

#pragma once

#include "core/ops/norm/job.h"
#include "core/ops/norm/signature.h"

namespace kiln::norm {

absl::StatusOr<Outline> InferRows(const Attributes& norm, const NamedSpecs& tensors,
                                  const OpLimits& limits);

void NormalizeRows(const Job& job);

}  // namespace kiln::norm
