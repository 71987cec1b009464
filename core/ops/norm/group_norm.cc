// y = (x - mean) / sqrt(variance + epsilon) * gamma + beta for x [N, C, ...], over each of a
// sample's num_groups groups of channels.

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/ops/norm/divisor.h"
#include "core/ops/norm/planes.h"
#include "core/ops/registry.h"

namespace kiln {
namespace {

norm::Attributes ReadGroupNorm(const v1::Op& op) { return norm::Attributes::From(op.group_norm()); }

absl::Status CheckGroups(const v1::GroupNorm& op, const NamedSpecs& tensors) {
  if (!op.has_num_groups()) return absl::InvalidArgumentError("num_groups is required");
  if (op.num_groups() < 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("num_groups is ", op.num_groups(), ", but must be at least 1"));
  }
  // The weights count too, since a manifest may leave the channels of x unknown.
  for (const auto& [name, spec] : tensors) {
    const bool vector = (name == "gamma" || name == "beta") && spec.rank() == 1;
    if (name != "x" && !vector) continue;
    const int64_t channels = spec.shape[vector ? 0 : 1];
    if (channels == kUnknownSize || channels % op.num_groups() == 0) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("num_groups is ", op.num_groups(), ", which does not divide the ", channels,
                     " channels of ", name, " ", FormatShape(spec.shape)));
  }
  return absl::OkStatus();
}

absl::StatusOr<Outline> InferGroupNorm(const v1::Op& op, const NamedSpecs& tensors,
                                       const OpLimits& /*limits*/) {
  const TensorSpec& x = tensors.at("x");
  ABSL_RETURN_IF_ERROR(norm::CheckInput(ReadGroupNorm(op), x, 2));
  ABSL_RETURN_IF_ERROR(CheckGroups(op.group_norm(), tensors));
  return norm::Infer(ReadGroupNorm(op), tensors,
                     {.channel_axis = 1,
                      .statistics = {x.shape[0], op.group_norm().num_groups()},
                      .scratch = norm::PlaneScratch});
}

absl::StatusOr<std::unique_ptr<Kernel>> PrepareGroupNorm(const v1::Op& op,
                                                         const NamedTensors& weights,
                                                         Context& /*context*/) {
  return norm::Prepare(ReadGroupNorm(op), weights,
                       [groups = op.group_norm().num_groups()](const norm::Args& args) {
                         norm::NormalizeGroups(args, groups);
                       });
}

Ports GroupNormPorts(const v1::Op& op) { return norm::PortsOf(ReadGroupNorm(op)); }

void AdoptGroupNormFormula(BurnRelease release, v1::Op& op) {
  v1::GroupNorm& options = *op.mutable_group_norm();
  // Only 0.11, the first release to have a GroupNorm, took the variance from square roots.
  if (release.minor == 11 && !options.has_variance_from_sqrt())
    options.set_variance_from_sqrt(true);
  norm::AdoptDivisor(release < norm::kGroupNormEpsilonInside, options);
}

void CopyGroupNormFormula(const v1::Op& stated, v1::Op& op) {
  v1::GroupNorm& options = *op.mutable_group_norm();
  norm::CopyDivisor(stated.group_norm(), options);
  if (stated.group_norm().has_variance_from_sqrt() && !options.has_variance_from_sqrt()) {
    options.set_variance_from_sqrt(stated.group_norm().variance_from_sqrt());
  }
}

const RegisteredOp kGroupNorm(v1::Op::kGroupNorm,
                              {.ports = GroupNormPorts,
                               .infer = InferGroupNorm,
                               .prepare = PrepareGroupNorm,
                               .axes = {.follow = FollowFirstAxis, .size = SizeOfX},
                               .rules_hold = norm::OnlyNormalizes,
                               .burn = {.adopt_formula = AdoptGroupNormFormula,
                                        .copy_formula = CopyGroupNormFormula}});

}  // namespace
}  // namespace kiln
