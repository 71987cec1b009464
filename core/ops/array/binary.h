// The definition of an op that combines x with one other operand, element by element, with NumPy's
// broadcasting. Its attributes are a v1::Arithmetic.

#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "core/ops/array/definition.h"
#include "core/ops/array/loops.h"

namespace kiln::array {

template <typename In, typename Out>
using Combine = void (*)(Operand<In> a, Operand<In> b, Out* y, int64_t count);

// An op has the first two loops or the next two. Without a loop for floats it refuses them, and
// without one for integers it computes them as floats.
struct BinaryOperator {
  Combine<float, float> floats = nullptr;
  Combine<int64_t, int64_t> integers = nullptr;
  // For an op whose y is BOOL.
  Combine<float, uint8_t> test_floats = nullptr;
  Combine<int64_t, uint8_t> test_integers = nullptr;

  // Refuses right operands for which `integers` has no result.
  absl::Status (*check_right)(std::span<const int64_t> operands) = nullptr;
  // Whether reading UINT64 as INT64 leaves the result's bits as they are.
  bool ignores_sign = false;
};

// The loop that applies `kFunction` to each pair.
template <auto kFunction, typename In, typename Out>
void CombineEach(Operand<In> a, Operand<In> b, Out* y, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    y[i] = static_cast<Out>(kFunction(a.data[a.repeated ? 0 : i], b.data[b.repeated ? 0 : i]));
  }
}

Ports BinaryPorts(const v1::Op& op);
absl::StatusOr<Outline> InferBinary(const BinaryOperator& operation, const v1::Op& op,
                                    const NamedSpecs& tensors);
std::unique_ptr<Kernel> PrepareBinary(const BinaryOperator& operation, const v1::Op& op,
                                      const NamedTensors& weights);

template <BinaryOperator kOperator>
constexpr OpDefinition Binary() {
  return {.ports = BinaryPorts,
          .infer = [](const v1::Op& op, const NamedSpecs& tensors,
                      const OpLimits& /*limits*/) { return InferBinary(kOperator, op, tensors); },
          .prepare = [](const v1::Op& op, const NamedTensors& weights,
                        Context& /*context*/) -> absl::StatusOr<std::unique_ptr<Kernel>> {
            return PrepareBinary(kOperator, op, weights);
          },
          .axes = {.follow = FollowEveryAxis, .broadcasts = true},
          .rewrites = {.takes_operand = true,
                       .channels_last = ChannelsLast::kElementwise,
                       .per_token = PerToken::kCheap}};
}

}  // namespace kiln::array
