// y = (x - mean) / sqrt(variance + epsilon) * gamma + beta, with a mean and a variance for each
// channel: the running ones, or the whole batch's.

#include <algorithm>

#include "absl/status/status_macros.h"
#include "core/ops/definitions.h"
#include "core/ops/norm/columns.h"
#include "core/ops/norm/planes.h"
#include "kiln/v1/op.pb.h"

namespace kiln {
namespace {

norm::Attributes ReadBatchNorm(const v1::Op& op) {
  auto attributes = norm::Attributes::From(op.batch_norm());
  attributes.running = true;
  if (!op.batch_norm().has_use_global_stats()) {
    attributes.use_global_stats = attributes.kind == norm::Kind::kInference;
  }
  return attributes;
}

int ChannelAxis(bool channels_last, const TensorSpec& x) {
  return channels_last ? x.rank() - 1 : 1;
}

// Whether neighbours along `axis` are neighbours in memory, as the channels of [N, C, 1, 1] are.
bool IsInnermost(int axis, const TensorSpec& x) {
  return std::all_of(x.shape.begin() + axis + 1, x.shape.end(),
                     [](int64_t size) { return size == 1; });
}

absl::StatusOr<Outline> InferBatchNorm(const v1::Op& op, const NamedSpecs& tensors,
                                       const OpLimits& /*limits*/) {
  const TensorSpec& x = tensors.at("x");
  ABSL_RETURN_IF_ERROR(norm::CheckInput(ReadBatchNorm(op), x, 2));
  const int axis = ChannelAxis(op.batch_norm().channels_last(), x);
  return norm::Infer(ReadBatchNorm(op), tensors,
                     {.channel_axis = axis,
                      .statistics = {x.shape[axis]},
                      .scratch = IsInnermost(axis, x) ? norm::ColumnScratch : norm::PlaneScratch});
}

absl::StatusOr<std::unique_ptr<Kernel>> PrepareBatchNorm(const v1::Op& op,
                                                         const NamedTensors& weights,
                                                         Context& /*context*/) {
  return norm::Prepare(ReadBatchNorm(op), weights,
                       [last = op.batch_norm().channels_last()](const norm::Job& job) {
                         const int axis = ChannelAxis(last, job.x.spec());
                         if (IsInnermost(axis, job.x.spec())) {
                           norm::NormalizeColumns(job, job.x.shape()[axis]);
                         } else {
                           norm::NormalizeChannels(job);
                         }
                       });
}

}  // namespace

const OpDefinition kBatchNorm = {
    .ports = [](const v1::Op& op) { return norm::PortsOf(ReadBatchNorm(op)); },
    .infer = InferBatchNorm,
    .prepare = PrepareBatchNorm,
};

}  // namespace kiln
