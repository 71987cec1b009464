// What linear layers and convolutions make of a v1::Fusion. Thread-safe.

#pragma once

#include <oneapi/dnnl/dnnl.hpp>
#include <string_view>

#include "absl/status/status.h"
#include "core/ops/array/activations.h"
#include "core/ops/dnnl/primitive_cache.h"
#include "core/ops/simd/activation.h"
#include "core/tensor/named.h"
#include "kiln/v1/fusion.pb.h"

namespace kiln {

// Checks the slope. `name` is the attribute's.
absl::Status CheckActivation(std::string_view name, const v1::Activation& activation);

// Checks the slopes and the precision, which may be INT8 only if `takes_int8`.
absl::Status CheckFusion(const v1::Fusion& fusion, bool takes_int8);

// Checks that `residual`, if `tensors` has one, is like `y`. Sizes may be unknown.
absl::Status CheckResidual(const NamedSpecs& tensors, const TensorSpec& y);

// FP32 if unset. For a fusion that CheckFusion() accepts.
DType RequestedPrecision(const v1::Fusion& fusion);

// The post-ops add the residual, if `fusion` has one, which is what the destination holds before
// the run. Of the activations they apply only a leaky ReLU with a slope other than 0: oneDNN's
// ReLU, and whatever it builds on its exp, can make a number of a NaN or a NaN of an infinity.
dnnl::post_ops PostOpsOf(const v1::Fusion& fusion);

// What is left to apply after those, which is cheap while the destination is in the cache.
Activation AfterPostOps(const v1::Fusion& fusion);

// Appends one number: all that goes into PostOpsOf().
void AddToKey(const v1::Fusion& fusion, PrimitiveCache::Key& key);

}  // namespace kiln
