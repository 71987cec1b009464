// Normalizes each row of x, where the weights lie along the row: layer_norm and rms_norm.
//
// layer_norm's forward pass is oneDNN's, through row_primitive.h. These run on arithmetic.h:
//  - very long rows, for which oneDNN makes megabytes of code;
//  - rms_norm, whose gradient oneDNN gets wrong, and whose forward pass it makes a third slower;
//  - the backward passes, which take oneDNN twice as long.

#pragma once

#include "core/ops/norm/args.h"
#include "core/ops/norm/signature.h"

namespace kiln::norm {

absl::StatusOr<Outline> InferRows(const Attributes& norm, const NamedSpecs& tensors,
                                  const OpLimits& limits);

void NormalizeRows(const Args& args);

}  // namespace kiln::norm
