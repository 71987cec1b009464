// y = (x - mean) / sqrt(variance + epsilon) * gamma + beta, over the last axis of x.

#include "core/ops/definitions.h"
#include "core/ops/norm/rows.h"
#include "kiln/v1/op.pb.h"

namespace kiln {
namespace {

norm::Attributes ReadLayerNorm(const v1::Op& op) { return norm::Attributes::From(op.layer_norm()); }

absl::StatusOr<Outline> InferLayerNorm(const v1::Op& op, const NamedSpecs& tensors,
                                       const OpLimits& limits) {
  return norm::InferRows(ReadLayerNorm(op), tensors, limits);
}

absl::StatusOr<std::unique_ptr<Kernel>> PrepareLayerNorm(const v1::Op& op,
                                                         const NamedTensors& weights,
                                                         Context& /*context*/) {
  return norm::Prepare(ReadLayerNorm(op), weights, norm::NormalizeRows);
}

}  // namespace

const OpDefinition kLayerNorm = {
    .ports = [](const v1::Op& op) { return norm::PortsOf(ReadLayerNorm(op)); },
    .infer = InferLayerNorm,
    .prepare = PrepareLayerNorm,
};

}  // namespace kiln
