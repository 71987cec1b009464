// The sizes that a node's expressions read. In a graph, they read only the node's size ports, so a
// pass may change any other input without changing what they mean.

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/graph/graph.h"
#include "core/ops/size_expression.h"

namespace kiln {

// An axis of one of a graph's values.
struct ValueAxis {
  int value;
  int axis;
};

// Every size expression among the op's attributes.
std::vector<std::string> SizeExpressionsOf(const v1::Op& op);

// Replaces each of them with what `rewrite` makes of it.
void RewriteSizeExpressions(v1::Op& op, absl::FunctionRef<std::string(std::string_view)> rewrite);

// What a reference such as "x[2]" reads.
absl::StatusOr<ValueAxis> FindReferredAxis(const Graph& graph, const Node& node,
                                           const SizeReference& reference);

// Makes each reference read the axis that `resolve` gives, and wires the size ports anew. If it
// fails, or if the node has no expressions, the node stays as it is.
absl::Status RewireSizes(
    const Graph& graph, Node& node,
    absl::FunctionRef<absl::StatusOr<ValueAxis>(const SizeReference&)> resolve);

// For a node of a graph: makes each reference read `move` of its axis, which has the same size. The
// node stays as it is if that takes too many ports.
void MoveSizeReferences(const Graph& graph, Node& node,
                        absl::FunctionRef<ValueAxis(ValueAxis)> move);

}  // namespace kiln
