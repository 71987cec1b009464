// y = (x - mean) / sqrt(variance + epsilon) * gamma + beta for x [N, C, ...], over each channel of
// each sample.

#include "absl/status/status_macros.h"
#include "core/ops/definitions.h"
#include "core/ops/norm/planes.h"
#include "kiln/v1/op.pb.h"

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
  return norm::Prepare(ReadInstanceNorm(op), weights,
                       [](const norm::Job& job) { norm::NormalizeGroups(job, job.x.shape()[1]); });
}

}  // namespace

const OpDefinition kInstanceNorm = {
    .ports = [](const v1::Op& op) { return norm::PortsOf(ReadInstanceNorm(op)); },
    .infer = InferInstanceNorm,
    .prepare = PrepareInstanceNorm,
};

}  // namespace kiln
