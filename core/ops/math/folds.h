// `max_dim` of integers, which takes no mask.

#pragma once

#include "absl/status/statusor.h"
#include "core/ops/array/definition.h"

namespace kiln::array {

absl::StatusOr<Outline> InferIntegerMax(const v1::Op& op, const NamedSpecs& tensors,
                                        const OpLimits& limits);
void FillIntegerMax(const v1::Op& op, const NamedTensors& inputs, Tensor& y, Context& context);

}  // namespace kiln::array
