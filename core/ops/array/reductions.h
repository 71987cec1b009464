// What the ops that reduce an axis share. Their attributes are a v1::Reduction or a
// v1::WeightedMean.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/ops/array/definition.h"

namespace kiln::array {

int64_t ReductionDim(const v1::Op& op);

// x, once its axis is reduced.
absl::StatusOr<TensorSpec> ReducedSpec(const v1::Op& op, const TensorSpec& x);

std::optional<int> FollowReduced(const OpNode& node, std::string_view port, int axis,
                                 size_t output);

}  // namespace kiln::array
