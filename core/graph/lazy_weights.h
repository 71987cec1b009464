// Weights made from others. Nothing here reads or copies a tensor until Weight::make is called.

#pragma once

#include <cstdint>
#include <span>

#include "core/graph/graph.h"

namespace kiln {

// `key` must be unique to the tensor.
Weight WeightOf(const Tensor& tensor, std::string key);

// Part `index` of `parts` equal ones along the first axis.
Weight Part(const Weight& whole, int64_t index, int64_t parts);

Weight Zeros(int64_t size);

// Vectors or matrices of one shape, joined along `axis`, in FP32.
Weight Joined(std::span<const Weight> parts, int axis);

// The weight that broadcasts against a channels-last tensor of this rank as `weight` does against a
// channels-first one.
Weight WithChannelsLast(const Weight& weight, int rank);

}  // namespace kiln
