#include <algorithm>
#include <ranges>
#include <vector>

#include "core/passes/passes.h"

namespace kiln {

void RemoveDeadNodes(Network& network) {
  const Usage usage(network);
  std::vector<bool> needed(network.values.size());
  for (const auto& output : network.outputs) needed[output.value] = true;
  for (Node& node : std::views::reverse(network.nodes)) {
    if (std::ranges::any_of(node.outputs, [&](auto& out) -> bool { return needed[out.value]; })) {
      for (const auto& input : node.inputs) needed[input.value] = true;
    } else {
      Usage::Remove(node);
    }
  }
}

}  // namespace kiln
