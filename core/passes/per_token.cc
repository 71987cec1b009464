#include "core/passes/per_token.h"

#include <algorithm>

#include "core/graph/axes.h"

namespace kiln {

bool HaveSamePositions(const Graph& graph, int a, int b) {
  const Shape& first = graph.values[a].sizes;
  const Shape& second = graph.values[b].sizes;
  return first.size() >= 3 && first.size() == second.size() && first[0] == second[0] &&
         first[1] == second[1];
}

bool TreatsPositionsAlone(const Graph& graph, const Node& node) {
  if (node.internal != nullptr || node.outputs.size() != 1) return false;
  const OpNode rules = Describe(graph, node);
  if (rules.rewrites.per_token == PerToken::kNo) return false;
  for (const auto& [port, value] : node.inputs) {
    if (!HaveSamePositions(graph, value, node.y()) || rules.Follow(port, 0) != 0 ||
        rules.Follow(port, 1) != 1) {
      return false;
    }
  }
  // A weight that broadcasts must not vary along the batch or the length.
  return !rules.axes.broadcasts || std::ranges::all_of(node.weights, [&](const auto& weight) {
    return weight.value.spec.rank() <= graph.values[node.y()].rank() - 2;
  });
}

}  // namespace kiln
