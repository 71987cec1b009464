// y = (x - mean) / sqrt(variance + epsilon) * gamma + beta, with a mean and a variance for each
// channel: the running ones, or the whole batch's.

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/status/status_macros.h"
#include "core/ops/norm/columns.h"
#include "core/ops/norm/planes.h"
#include "core/ops/registry.h"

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
                       [last = op.batch_norm().channels_last()](const norm::Args& args) {
                         const int axis = ChannelAxis(last, args.x.spec());
                         if (IsInnermost(axis, args.x.spec())) {
                           norm::NormalizeColumns(args, args.x.shape()[axis]);
                         } else {
                           norm::NormalizeChannels(args);
                         }
                       });
}

Ports BatchNormPorts(const v1::Op& op) { return norm::PortsOf(ReadBatchNorm(op)); }

bool UsesRunningStatistics(const OpNode& node) {
  return norm::OnlyNormalizes(node) && ReadBatchNorm(node.op).use_global_stats;
}

bool IsChannelAxis(const OpNode& node, int axis) {
  return axis == (node.op.batch_norm().channels_last() ? std::ssize(node.x()) - 1 : 1);
}

std::optional<int> FollowAllButChannels(const OpNode& node, std::string_view /*port*/, int axis,
                                        size_t /*output*/) {
  return AxisIf(!IsChannelAxis(node, axis), axis);
}

// A variance that the op would refuse gives a scale that is not finite.
std::vector<ChannelAffine> BatchNormAffines(const v1::Op& op, const NamedTensors& weights,
                                            int64_t channels) {
  const float epsilon = ReadBatchNorm(op).epsilon;
  std::vector<ChannelAffine> affines(channels);
  for (int64_t channel = 0; channel < channels; ++channel) {
    const auto read = [&](std::string_view name, double otherwise = 0) -> double {
      return weights.contains(name) ? weights.at(name).values<float>()[channel] : otherwise;
    };
    const double scale = read("gamma", 1) / std::sqrt(read("running_var") + epsilon);
    affines[channel] = {scale, read("beta") - read("running_mean") * scale};
  }
  return affines;
}

const RegisteredOp kBatchNorm(v1::Op::kBatchNorm,
                              {.ports = BatchNormPorts,
                               .infer = InferBatchNorm,
                               .prepare = PrepareBatchNorm,
                               .axes = {.follow = FollowAllButChannels, .size = SizeOfX},
                               .rewrites = {.is_affine = IsChannelAxis,
                                            .affines = BatchNormAffines,
                                            .channels_last = ChannelsLast::kByAttribute},
                               .rules_hold = UsesRunningStatistics});

}  // namespace
}  // namespace kiln
