#include <algorithm>
#include <ranges>
#include <vector>

#include "core/passes/passes.h"

namespace kiln {

void RemoveDeadNodes(Graph& graph) {
  const Usage usage(graph);
  std::vector<bool> needed(graph.values.size());
  for (const auto& output : graph.outputs) needed[output.value] = true;
  for (Node& node : std::views::reverse(graph.nodes)) {
    if (std::ranges::any_of(node.outputs, [&](auto& out) -> bool { return needed[out.value]; })) {
      for (const auto& input : node.inputs) needed[input.value] = true;
    } else {
      Usage::Remove(node);
    }
  }
}

}  // namespace kiln
