#include <algorithm>
#include <numeric>
#include <vector>

#include "core/graph/attributes.h"
#include "core/passes/passes.h"

namespace kiln {

void CancelTransposes(Network& network) {
  const Usage usage(network);
  // By value, the one to read in its place.
  std::vector<int> same(network.values.size());
  std::iota(same.begin(), same.end(), 0);
  for (Node& node : network.nodes) {
    for (auto& input : node.inputs) input.value = same[input.value];
    if (!IsPermutation(node.op)) continue;
    const int rank = network.values[node.x()].rank();
    Shape axes = PermutationOf(node.op, rank);
    if (const Node* before = usage.Source(node.x()); before && IsPermutation(before->op)) {
      const Shape earlier = PermutationOf(before->op, rank);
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
  for (auto& output : network.outputs) output.value = same[output.value];
}

}  // namespace kiln
