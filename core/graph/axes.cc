#include "core/graph/axes.h"

#include <algorithm>

#include "core/graph/attributes.h"

namespace kiln {
namespace {

Family NormFamily(const Node& node) {
  if (node.inputs.size() != 1 || node.outputs.size() != 1) return Family::kOther;
  if (node.op.has_layer_norm() || node.op.has_rms_norm()) return Family::kLastAxis;
  if (!node.op.has_batch_norm()) return Family::kSampleNorm;
  const v1::BatchNorm& norm = node.op.batch_norm();
  return !norm.has_use_global_stats() || norm.use_global_stats() ? Family::kBatchNorm
                                                                 : Family::kOther;
}

std::optional<int> AxisIf(bool followed, int axis) {
  return followed ? std::optional(axis) : std::nullopt;
}

// The axis of `y` that has the same size as `axis` of `x`, and as many elements before it.
std::optional<int> FollowRegrouping(const Value& x, const Value& y, int axis) {
  for (int candidate = 0; candidate < y.rank(); ++candidate) {
    if (y.sizes[candidate] == x.sizes[axis] &&
        Volume::Of(y.sizes, candidate) == Volume::Of(x.sizes, axis)) {
      return candidate;
    }
  }
  return std::nullopt;
}

std::optional<int> FollowRecurrent(const v1::Op& op, std::string_view port, int axis,
                                   size_t output) {
  const auto batch_axis = [&](bool of_state) {
    if (of_state) return op.has_bi_lstm() ? 1 : 0;
    const bool time_first = (op.lstm().has_batch_first() && !op.lstm().batch_first()) ||
                            (op.bi_lstm().has_batch_first() && !op.bi_lstm().batch_first());
    return time_first ? 1 : 0;
  };
  const bool state = port == "cell" || port == "hidden";
  return AxisIf((state || port == "x") && axis == batch_axis(state), batch_axis(output > 0));
}

}  // namespace

Family FamilyOf(const Node& node) {
  const v1::Op& op = node.op;
  if (ActivationOf(op)) return Family::kActivation;
  if (ArithmeticOf(op) != nullptr) return Family::kArithmetic;
  if (ReductionOf(op) != nullptr) return Family::kReduction;
  if (IsRegrouping(op)) return Family::kRegrouping;
  if (IsPermutation(op)) return Family::kPermutation;
  switch (op.kind_case()) {
    case v1::Op::kLinear:
      return Family::kLastAxis;
    case v1::Op::kLayerNorm:
    case v1::Op::kRmsNorm:
    case v1::Op::kGroupNorm:
    case v1::Op::kInstanceNorm:
    case v1::Op::kBatchNorm:
      return NormFamily(node);
    case v1::Op::kSoftmax:
    case v1::Op::kLogSoftmax:
    case v1::Op::kL2Normalize:
      return Family::kAlongDim;
    case v1::Op::kConv1D:
    case v1::Op::kConv2D:
    case v1::Op::kConvTranspose1D:
    case v1::Op::kMaxPool1D:
    case v1::Op::kMaxPool2D:
    case v1::Op::kAvgPool1D:
    case v1::Op::kAvgPool2D:
    case v1::Op::kAdaptiveAvgPool1D:
    case v1::Op::kAdaptiveAvgPool2D:
      return Family::kWindow;
    case v1::Op::kEmbedding:
      return Family::kEmbedding;
    case v1::Op::kPositions:
    case v1::Op::kPositionalEncoding:
      return Family::kPositions;
    case v1::Op::kAttention:
      return node.inputs.contains("lengths") ? Family::kOther : Family::kAttention;
    case v1::Op::kLstm:
    case v1::Op::kBiLstm:
      return Family::kRecurrent;
    case v1::Op::kCat:
    case v1::Op::kSlice:
      return Family::kJoinOrSlice;
    default:
      return Family::kOther;
  }
}

std::optional<int> Follow(const Graph& graph, const Node& node, std::string_view port, int axis,
                          size_t output) {
  const Value& input = graph.values[node.inputs.at(port)];
  const Value& y = graph.values[node.outputs[output].value];
  // Any other port of a layer is a weight.
  const bool data = port == "x" || port == "residual";
  switch (FamilyOf(node)) {
    case Family::kActivation:
      return axis;
    case Family::kArithmetic:
      return AxisIf(port != "weight", axis + y.rank() - input.rank());
    case Family::kLastAxis:
      return AxisIf(data && axis < input.rank() - 1, axis);
    case Family::kAlongDim:
    case Family::kJoinOrSlice:
      return AxisIf(axis != DimOf(node.op, y.rank()), axis);
    case Family::kReduction: {
      const int dim = DimOf(node.op, graph.values[node.x()].rank());
      return AxisIf(axis != dim, axis > dim && !KeepsDim(*ReductionOf(node.op)) ? axis - 1 : axis);
    }
    case Family::kWindow:
    case Family::kSampleNorm:
    case Family::kPositions:
      return AxisIf(data && axis == 0, 0);
    case Family::kBatchNorm:
      return AxisIf(axis != (IsChannelsLast(node.op) ? y.rank() - 1 : 1), axis);
    case Family::kEmbedding:
      return AxisIf(data, axis);
    case Family::kAttention:
      return AxisIf(axis == 0, 0);
    case Family::kRecurrent:
      return FollowRecurrent(node.op, port, axis, output);
    case Family::kRegrouping:
      return data ? FollowRegrouping(input, y, axis) : std::nullopt;
    case Family::kPermutation: {
      const Shape axes = PermutationOf(node.op, y.rank());
      return static_cast<int>(std::ranges::find(axes, axis) - axes.begin());
    }
    case Family::kOther:
      break;
  }
  return std::nullopt;
}

Volume Volume::Of(const Shape& sizes, size_t count) {
  Volume volume;
  for (size_t axis = 0; axis < count; ++axis) {
    if (sizes[axis] >= 0) {
      volume.known *= sizes[axis];
    } else {
      volume.symbols.insert(std::ranges::upper_bound(volume.symbols, sizes[axis]), sizes[axis]);
    }
  }
  return volume;
}

bool HidesKeys(const Node& node) {
  const v1::Attention& attention = node.op.attention();
  return FamilyOf(node) == Family::kAttention &&
         (!attention.has_min_float() || attention.min_float() <= -1e4F);
}

bool TakesFirst(const Graph& graph, const Node& node, int axis) {
  return node.op.has_slice() && node.op.slice().start() == 0 && node.op.slice().end() == 1 &&
         DimOf(node.op, graph.values[node.x()].rank()) == axis;
}

}  // namespace kiln
