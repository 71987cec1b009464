#include <algorithm>
#include <numeric>
#include <vector>

#include "core/graph/attributes.h"
#include "core/ops/registry.h"
#include "core/passes/passes.h"

namespace kiln {

void CancelTransposes(Graph& graph) {
  const Usage usage(graph);
  // By value, the one to read in its place.
  std::vector<int> same(graph.values.size());
  std::iota(same.begin(), same.end(), 0);
  for (Node& node : graph.nodes) {
    for (auto& input : node.inputs) input.value = same[input.value];
    const auto permutation = DefinitionOf(node.op).axes.permutation;
    if (permutation == nullptr) continue;
    const int rank = graph.values[node.x()].rank();
    Shape axes = permutation(node.op, rank);
    const Node* before = usage.Source(node.x());
    if (const auto first = before ? DefinitionOf(before->op).axes.permutation : nullptr) {
      const Shape earlier = first(before->op, rank);
      for (int64_t& axis : axes) axis = earlier[axis];
      node.op = PermuteOp(axes);
      node.inputs = before->inputs;
      node.notes = {"two transposes in one"};
    }
    if (std::ranges::is_sorted(axes)) {
      same[node.y()] = node.x();
      Usage::Remove(node);
    }
  }
  for (auto& output : graph.outputs) output.value = same[output.value];
}

}  // namespace kiln
