// y = x / sqrt(mean(x^2) + epsilon) * gamma, over the last axis of x.

#include "core/ops/norm/rows.h"
#include "core/ops/registry.h"

namespace kiln {
namespace {

norm::Attributes ReadRmsNorm(const v1::Op& op) {
  auto attributes = norm::Attributes::From(op.rms_norm());
  attributes.centered = false;
  return attributes;
}

absl::StatusOr<Outline> InferRmsNorm(const v1::Op& op, const NamedSpecs& tensors,
                                     const OpLimits& limits) {
  return norm::InferRows(ReadRmsNorm(op), tensors, limits);
}

absl::StatusOr<std::unique_ptr<Kernel>> PrepareRmsNorm(const v1::Op& op,
                                                       const NamedTensors& weights,
                                                       Context& /*context*/) {
  return norm::Prepare(ReadRmsNorm(op), weights, norm::NormalizeRows);
}

Ports RmsNormPorts(const v1::Op& op) { return norm::PortsOf(ReadRmsNorm(op)); }

const RegisteredOp kRmsNorm(v1::Op::kRmsNorm, {.ports = RmsNormPorts,
                                               .infer = InferRmsNorm,
                                               .prepare = PrepareRmsNorm,
                                               .axes = {.follow = FollowAllButLast,
                                                        .size = SizeOfX,
                                                        .width = norm::GammaWidth},
                                               .rewrites = {.per_token = PerToken::kCheap},
                                               .rules_hold = norm::OnlyNormalizes});

}  // namespace
}  // namespace kiln
