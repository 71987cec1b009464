// y = x / sqrt(mean(x^2) + epsilon) * gamma, over the last axis of x.

#include "core/ops/definitions.h"
#include "core/ops/norm/rows.h"
#include "kiln/v1/op.pb.h"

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

}  // namespace

const OpDefinition kRmsNorm = {
    .ports = [](const v1::Op& op) { return norm::PortsOf(ReadRmsNorm(op)); },
    .infer = InferRmsNorm,
    .prepare = PrepareRmsNorm,
};

}  // namespace kiln
