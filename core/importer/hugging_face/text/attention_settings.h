// Rotary positions and sliding windows, as transformers' configs give them. Thread-safe.

#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "core/importer/json_config.h"

namespace kiln {

// The attribute `rotary` of `attention`, for an object like `rope_parameters` or `rope_scaling`.
// `theta` counts if that has no rope_theta.
absl::StatusOr<std::string> RotaryAttribute(const Config& parameters, double theta);

// Whether the layer of an index attends within a window.
using SlidingLayers = std::function<bool(int64_t index)>;

// By the config's layer_types, or else `usual`. The model has `count` layers.
absl::StatusOr<SlidingLayers> ReadSlidingLayers(const Config& config, int64_t count,
                                                SlidingLayers usual);

}  // namespace kiln
