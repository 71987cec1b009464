#include "core/graph/topological_order.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace kiln {

Order FindOrder(const std::vector<std::vector<int>>& sources) {
  enum class State : uint8_t { kUnseen, kOnPath, kPlaced };
  std::vector<State> states(sources.size(), State::kUnseen);
  std::vector<size_t> followed(sources.size());
  Order order;
  // Not recursion, since a manifest decides its depth.
  std::vector<int> path;
  const auto enter = [&](int node) {
    if (states[node] != State::kUnseen) return;
    states[node] = State::kOnPath;
    path.push_back(node);
  };
  for (int root = 0; root < std::ssize(sources); ++root) {
    for (enter(root); !path.empty();) {
      const int node = path.back();
      if (followed[node] == sources[node].size()) {
        states[node] = State::kPlaced;
        order.nodes.push_back(node);
        path.pop_back();
        continue;
      }
      const int source = sources[node][followed[node]++];
      if (states[source] == State::kOnPath) {
        return {.cycle = {std::ranges::find(path, source), path.end()}};
      }
      enter(source);
    }
  }
  return order;
}

}  // namespace kiln
