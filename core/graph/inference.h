// Gives a new node of a graph its outputs.

#pragma once

#include "absl/status/statusor.h"
#include "core/graph/graph.h"

namespace kiln {

// What the node's op makes of the node's inputs, or why it refuses them.
absl::StatusOr<NamedSpecs> InferOutputs(const Graph& graph, const Node& node,
                                        const OpLimits& limits);

// Adds a value for each of `outputs`, which InferOutputs() gave, and names their sizes.
void AddOutputs(Graph& graph, Node& node, const NamedSpecs& outputs);

}  // namespace kiln
