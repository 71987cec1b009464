// The definition of an op that applies one function to every element of a float x.

#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "core/ops/array/definition.h"

namespace kiln::array {

// Applies the op to `count` elements. `y` may be `x`.
using MapFloats = void (*)(const v1::Op& op, const float* x, float* y, int64_t count);

// The loop of an op that has no attributes.
template <auto kFunction, typename T = decltype(kFunction({}))>
void MapEach(const v1::Op& /*op*/, const T* x, T* y, int64_t count) {
  for (int64_t i = 0; i < count; ++i) y[i] = kFunction(x[i]);
}

absl::StatusOr<Outline> InferElementwise(const v1::Op& op, const NamedSpecs& tensors,
                                         const OpLimits& limits);

void FillElementwise(MapFloats map, const v1::Op& op, const Tensor& x, Tensor& y, Context& context);

// It takes FP32, BF16 and FP16, runs in place and on several threads, and is batched, run with its
// channels last and spared padding. To check attributes, give an `infer` that also calls
// InferElementwise().
template <MapFloats kMap>
constexpr OpDefinition Elementwise(decltype(OpDefinition::infer) infer = InferElementwise) {
  constexpr Fill kFill = [](const v1::Op& op, const NamedTensors& inputs, Tensor& y,
                            Context& context) {
    FillElementwise(kMap, op, inputs.at("x"), y, context);
  };
  return {.ports = OnlyX,
          .infer = infer,
          .prepare = Prepare<kFill>,
          .axes = {.follow = FollowEveryAxis},
          .rewrites = {.channels_last = ChannelsLast::kElementwise, .per_token = PerToken::kCheap}};
}

}  // namespace kiln::array
