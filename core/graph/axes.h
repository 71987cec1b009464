// Applies an op's own rules to a graph's node.

#pragma once

#include "core/graph/graph.h"
#include "core/ops/op.h"

namespace kiln {

// The node with its op's AxisRule and Rewrites. A node that has no op, or for which they do not
// hold, mixes every axis and allows no rewrite. The result borrows from both arguments, so use it
// before a value is added or the node changes.
OpNode Describe(const Graph& graph, const Node& node);

// Whether it is an attention whose KeyMasking hides keys.
inline bool HidesKeys(const OpNode& node) {
  return node.axes.attention != nullptr && node.axes.attention(node.op).hides_keys;
}

// Whether it reads only the first index of `axis`.
inline bool TakesFirst(const OpNode& node, int axis) {
  return node.axes.takes_first != nullptr && node.axes.takes_first(node.op) && node.dim() == axis;
}

inline bool Reduces(const OpNode& node, int axis) {
  return node.axes.reduces && node.dim() == axis;
}

}  // namespace kiln
