// y = (x - mean) / sqrt(variance + epsilon) * gamma + beta for x [N, C, ...], over each channel of
// each sample.

#include "absl/status/status_macros.h"
#include "core/ops/norm/divisor.h"
#include "core/ops/norm/planes.h"
#include "core/ops/registry.h"

namespace kiln {
namespace {

norm::Attributes ReadInstanceNorm(const v1::Op& op) {
  return norm::Attributes::From(op.instance_norm());
}

absl::StatusOr<Outline> InferInstanceNorm(const v1::Op& op, const NamedSpecs& tensors,
                                          const OpLimits& /*limits*/) {
  const TensorSpec& x = tensors.at("x");
  ABSL_RETURN_IF_ERROR(norm::CheckInput(ReadInstanceNorm(op), x, 2));
  return norm::Infer(
      ReadInstanceNorm(op), tensors,
      {.channel_axis = 1, .statistics = {x.shape[0], x.shape[1]}, .scratch = norm::PlaneScratch});
}

absl::StatusOr<std::unique_ptr<Kernel>> PrepareInstanceNorm(const v1::Op& op,
                                                            const NamedTensors& weights,
                                                            Context& /*context*/) {
  return norm::Prepare(ReadInstanceNorm(op), weights, [](const norm::Args& args) {
    norm::NormalizeGroups(args, args.x.shape()[1]);
  });
}

Ports InstanceNormPorts(const v1::Op& op) { return norm::PortsOf(ReadInstanceNorm(op)); }

void AdoptInstanceNormFormula(BurnRelease release, v1::Op& op) {
  norm::AdoptDivisor(release < norm::kGroupNormEpsilonInside, *op.mutable_instance_norm());
}

void CopyInstanceNormFormula(const v1::Op& stated, v1::Op& op) {
  norm::CopyDivisor(stated.instance_norm(), *op.mutable_instance_norm());
}

const RegisteredOp kInstanceNorm(v1::Op::kInstanceNorm,
                                 {.ports = InstanceNormPorts,
                                  .infer = InferInstanceNorm,
                                  .prepare = PrepareInstanceNorm,
                                  .axes = {.follow = FollowFirstAxis, .size = SizeOfX},
                                  .rules_hold = norm::OnlyNormalizes,
                                  .burn = {.adopt_formula = AdoptInstanceNormFormula,
                                           .copy_formula = CopyInstanceNormFormula}});

}  // namespace
}  // namespace kiln
