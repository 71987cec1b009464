// Takes tensors to the two types in which the array ops compute, FP32 and INT64, and back.

#pragma once

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "core/ops/op.h"

namespace kiln::array {

// `tensor` itself if it has the type `wide`, or else a copy that has. It is not FP64, and is no
// float if `wide` is INT64.
Tensor Widened(const Tensor& tensor, DType wide, Context& context);

// Fills `y`, which is FP32, BF16 or FP16, with what `fill` writes.
void WriteFloats(Tensor& y, Context& context, absl::FunctionRef<void(float*)> fill);

// What either of them allocates for such a tensor.
size_t WideningBytes(const TensorSpec& spec, DType wide = DType::kFp32);

}  // namespace kiln::array
