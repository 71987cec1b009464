// The base of the kernels that compute on whole FP32 tensors.

#pragma once

#include <string_view>
#include <vector>

#include "core/ops/op.h"

namespace kiln::dense {

// A kernel that sees only FP32: BF16 and FP16 inputs are widened for it, and outputs narrowed.
class Fp32Kernel : public Kernel {
 public:
  // Adds that to the scratch of `outline`, whose outputs are set.
  static void Reserve(const NamedSpecs& tensors, Outline& outline);

  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs, Context& context) const final;

 private:
  // No output is narrow, and at least one has elements.
  virtual absl::Status RunFp32(const NamedTensors& inputs, NamedTensors& outputs,
                               Context& context) const = 0;
};

// Null if there is no such tensor.
inline const float* FloatsOf(const NamedTensors& tensors, std::string_view name) {
  const Tensor* tensor = tensors.Find(name);
  return tensor == nullptr ? nullptr : tensor->values<float>().data();
}

// The weight called `name` in FP32, or nothing if there is none. It is a copy, since a record's
// tensor keeps the whole file in memory.
std::vector<float> CopyOfWeight(const NamedTensors& weights, std::string_view name);

inline float* MutableFloats(Tensor& tensor) { return tensor.mutable_values<float>().data(); }

}  // namespace kiln::dense
