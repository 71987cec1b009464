#include "core/graph/axes.h"

#include "core/ops/registry.h"

namespace kiln {

OpNode Describe(const Graph& graph, const Node& node) {
  static constexpr Rewrites kNoRewrites = {};
  const OpDefinition& definition = DefinitionOf(node.op);
  if (definition.axes.follow == nullptr) return {node.op, kMixesEveryAxis, kNoRewrites};

  OpNode described = {node.op, definition.axes, definition.rewrites};
  for (const auto& [port, value] : node.inputs)
    described.inputs.Add(port, graph.values[value].sizes);
  for (const auto& [port, weight] : node.weights) described.weights.Add(port, weight.spec.shape);
  for (const auto& [port, value] : node.outputs)
    described.outputs.Add(port, graph.values[value].sizes);
  if (definition.rules_hold == nullptr || definition.rules_hold(described)) return described;
  return {node.op,          kMixesEveryAxis,   kNoRewrites,
          described.inputs, described.weights, described.outputs};
}

}  // namespace kiln
