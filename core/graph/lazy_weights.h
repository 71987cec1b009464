// Weights made from others. Nothing here reads or copies a tensor until Weight::make is called.

#pragma once

#include <cstdint>
#include <span>

#include "core/graph/graph.h"

namespace kiln {

// `key` must be unique to the tensor.
Weight WeightOf(const Tensor& tensor, std::string key);

// Splits `whole` into `parts` equal slices along its first axis, and returns slice `index`.
Weight Part(const Weight& whole, int64_t index, int64_t parts);

Weight Zeros(int64_t size);

// Vectors or matrices, joined along `axis`: in their type if they share one, or in FP32.
Weight Joined(std::span<const Weight> parts, int axis);

// Rearranges `weight`, which broadcasts against a channels-first tensor of this rank, so that it
// broadcasts the same way against a channels-last tensor.
Weight WithChannelsLast(const Weight& weight, int rank);

}  // namespace kiln
