// What linear layers and convolutions make of a v1::Fusion. Thread-safe.

#pragma once

#include <oneapi/dnnl/dnnl.hpp>
#include <optional>

#include "absl/status/status.h"
#include "core/ops/primitive_cache.h"
#include "core/tensor/named.h"
#include "kiln/v1/fusion.pb.h"

namespace kiln {

// Checks the slopes and the precision, which may be INT8 only if `takes_int8`.
absl::Status CheckFusion(const v1::Fusion& fusion, bool takes_int8);

// Checks that `residual`, if `tensors` has one, is like `y`. Sizes may be unknown.
absl::Status CheckResidual(const NamedSpecs& tensors, const TensorSpec& y);

// FP32 if unset. For a fusion that CheckFusion() accepts.
DType RequestedPrecision(const v1::Fusion& fusion);

// An activation in oneDNN's terms, whose `beta` is always 0.
struct Eltwise {
  dnnl::algorithm algorithm;
  float alpha = 0;
};

// Nothing for the identity.
std::optional<Eltwise> EltwiseOf(const v1::Activation& activation);

// Adds the residual, if `fusion` has one, and then applies `after`. `residual` is the layout of the
// tensor to bind to kResidualArgument. Without it, the residual is what the destination holds
// before the run.
dnnl::post_ops PostOpsOf(const v1::Fusion& fusion, const dnnl::memory::desc* residual = nullptr);
inline constexpr int kResidualArgument = DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1;

// Each appends one number: all that goes into EltwiseOf(), or into PostOpsOf() but for its layout.
void AddToKey(const v1::Activation& activation, PrimitiveCache::Key& key);
void AddToKey(const v1::Fusion& fusion, PrimitiveCache::Key& key);

}  // namespace kiln
