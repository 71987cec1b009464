// Applies an op's own rules to a graph's node.

#pragma once

#include <string>

#include "core/graph/graph.h"
#include "core/ops/op.h"

namespace kiln {

// Pairs the node with its op's AxisRule and Rewrites. If the node has no op, or the op's
// `rules_hold` rejects the node, the result mixes every axis and allows no rewrite. The result
// borrows from both arguments, so use it before a value is added or the node changes.
OpNode Describe(const Graph& graph, const Node& node);

// The expression for the size of an axis of y, or "" if the node has none.
inline std::string SizeExpressionOf(const OpNode& node, int axis) {
  return node.axes.size_expression == nullptr ? "" : node.axes.size_expression(node, axis);
}

// Whether the node is an attention op with KeyMasking::hides_keys set.
inline bool HidesKeys(const OpNode& node) {
  return node.axes.attention != nullptr && node.axes.attention(node.op).hides_keys;
}

// Whether the node reads only the first index of `axis`.
inline bool TakesFirst(const OpNode& node, int axis) {
  return node.axes.takes_first != nullptr && node.axes.takes_first(node.op) && node.dim() == axis;
}

inline bool Reduces(const OpNode& node, int axis) {
  return node.axes.reduces && node.dim() == axis;
}

}  // namespace kiln
