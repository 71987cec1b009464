#include "core/ops/axis_rule.h"

#include <algorithm>

#include "core/ops/size_expression.h"

namespace kiln {
namespace {

bool IsLayerData(std::string_view port) { return port == "x" || port == "residual"; }

}  // namespace

int OpNode::dim() const { return AxisAt(axes.dim(op), x().size()); }

std::optional<int> OpNode::Follow(std::string_view port, int axis, size_t output) const {
  return IsSizePort(port) ? std::nullopt : axes.follow(*this, port, axis, output);
}

std::optional<int> FollowNoAxis(const OpNode& /*node*/, std::string_view /*port*/, int /*axis*/,
                                size_t /*output*/) {
  return std::nullopt;
}

std::optional<int> FollowEveryAxis(const OpNode& node, std::string_view port, int axis,
                                   size_t /*output*/) {
  return AxisIf(port != "weight", axis + std::ssize(node.y()) - std::ssize(node.inputs.at(port)));
}

std::optional<int> FollowAllButDim(const OpNode& node, std::string_view /*port*/, int axis,
                                   size_t /*output*/) {
  return AxisIf(axis != node.dim(), axis);
}

std::optional<int> FollowAllButLast(const OpNode& node, std::string_view port, int axis,
                                    size_t /*output*/) {
  return AxisIf(IsLayerData(port) && axis < std::ssize(node.inputs.at(port)) - 1, axis);
}

std::optional<int> FollowFirstAxis(const OpNode& /*node*/, std::string_view port, int axis,
                                   size_t /*output*/) {
  return AxisIf(IsLayerData(port) && axis == 0, 0);
}

std::optional<int64_t> SizeOfX(const OpNode& node, size_t /*output*/, int axis) {
  return node.x()[axis];
}

Volume Volume::Of(SizeList sizes) {
  Volume volume;
  for (const int64_t size : sizes) {
    if (size >= 0) {
      volume.known *= size;
    } else {
      volume.symbols.insert(std::ranges::upper_bound(volume.symbols, size), size);
    }
  }
  return volume;
}

}  // namespace kiln
