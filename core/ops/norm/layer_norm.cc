// y = (x - mean) / sqrt(variance + epsilon) * gamma + beta, over the last axis of x.

#include "core/ops/norm/divisor.h"
#include "core/ops/norm/rows.h"
#include "core/ops/registry.h"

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

Ports LayerNormPorts(const v1::Op& op) { return norm::PortsOf(ReadLayerNorm(op)); }

void AdoptLayerNormFormula(BurnRelease release, v1::Op& op) {
  norm::AdoptDivisor(release < norm::kLayerNormEpsilonInside, *op.mutable_layer_norm());
}

void CopyLayerNormFormula(const v1::Op& stated, v1::Op& op) {
  norm::CopyDivisor(stated.layer_norm(), *op.mutable_layer_norm());
  norm::CopyDivisor(stated.transformer_encoder(), *op.mutable_layer_norm());
}

const RegisteredOp kLayerNorm(
    v1::Op::kLayerNorm,
    {.ports = LayerNormPorts,
     .infer = InferLayerNorm,
     .prepare = PrepareLayerNorm,
     .axes = {.follow = FollowAllButLast, .size = SizeOfX, .width = norm::GammaWidth},
     .rewrites = {.per_token = PerToken::kCheap},
     .rules_hold = norm::OnlyNormalizes,
     .burn = {.adopt_formula = AdoptLayerNormFormula, .copy_formula = CopyLayerNormFormula}});

}  // namespace
}  // namespace kiln
