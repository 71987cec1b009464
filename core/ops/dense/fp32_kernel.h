// What the dense kernels share: they compute on FP32, and can take long.

#pragma once

#include <algorithm>
#include <cstdint>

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

// A weight of any float type as aligned FP32. Shares its data if it is that already.
Tensor WeightAsFp32(const Tensor& weight);

// Null if there is no such tensor.
inline const float* FloatsOf(const NamedTensors& tensors, std::string_view name) {
  const Tensor* tensor = tensors.Find(name);
  return tensor == nullptr ? nullptr : tensor->values<float>().data();
}

inline float* MutableFloats(Tensor& tensor) { return tensor.mutable_values<float>().data(); }

// How many threads so many multiplications are worth.
inline int ThreadsFor(double multiplications, const Context& context) {
  return static_cast<int>(std::clamp<double>(multiplications / (1 << 20), 1, context.threads));
}

// One thread's way to ask `context.proceed` about once a millisecond.
class Pacer {
 public:
  explicit Pacer(const Context& context) : context_(context) {}

  // Whether to go on to so many more multiplications.
  bool Allows(int64_t multiplications) {
    since_asking_ += multiplications;
    if (since_asking_ < (1 << 25)) return true;
    since_asking_ = 0;
    return context_.proceed().ok();
  }

 private:
  const Context& context_;
  int64_t since_asking_ = 0;
};

}  // namespace kiln::dense
