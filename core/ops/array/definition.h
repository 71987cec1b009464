// What the definitions of the array ops share.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/errors/invalid.h"
#include "core/ops/registry.h"

namespace kiln::array {

// That x is FP32, BF16 or FP16.
absl::Status CheckFloat(const TensorSpec& x);

// The axis of x that the attribute `name` means by `dim`, which counts from the end if negative.
absl::StatusOr<int> FindAxis(std::string_view name, int64_t dim, const TensorSpec& x);

// That the attribute `name`, which lists the sizes of y, is not too long.
absl::Status CheckAxisCount(std::string_view name, int count);

// 0 if any size is, and otherwise unknown if any is. The sizes are those of one tensor.
int64_t Product(std::span<const int64_t> sizes);

// Fills `y`, which is not empty.
using Fill = void (*)(const v1::Op& op, const NamedTensors& inputs, Tensor& y, Context& context);

// The same for an op that may fail, or that has more outputs. The first is not empty.
using Compute = absl::Status (*)(const v1::Op& op, const NamedTensors& inputs,
                                 NamedTensors& outputs, Context& context);

// One of `fill` and `compute` is null.
std::unique_ptr<Kernel> KernelOf(const v1::Op& op, Fill fill, Compute compute);

// These two are `prepare` for an op without weights.
template <Fill kFill>
absl::StatusOr<std::unique_ptr<Kernel>> Prepare(const v1::Op& op, const NamedTensors& /*weights*/,
                                                Context& /*context*/) {
  return KernelOf(op, kFill, nullptr);
}

template <Compute kCompute>
absl::StatusOr<std::unique_ptr<Kernel>> PrepareComputing(const v1::Op& op,
                                                         const NamedTensors& /*weights*/,
                                                         Context& /*context*/) {
  return KernelOf(op, nullptr, kCompute);
}

}  // namespace kiln::array
