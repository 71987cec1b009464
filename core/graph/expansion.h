// Expands composite ops into their parts, so that the passes can rewrite the parts.

#pragma once

#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/graph/graph.h"

namespace kiln {

// Checks a node, adds it to the graph, and returns its outputs.
using AddNode = absl::FunctionRef<absl::StatusOr<Wires>(Node)>;

// Adds the parts that the op's Composite makes of `node`, and returns the node's outputs. `layers`
// has the weights of each layer of a stack, or else just the node's own.
absl::StatusOr<Wires> Expand(const Node& node, std::span<const Named<Weight>> layers, AddNode add);

}  // namespace kiln
