// Puts nodes in an order in which they can run.

#pragma once

#include <vector>

namespace kiln {

struct Order {
  // Each after all that it reads, and otherwise as near to its own place as can be.
  std::vector<int> nodes;
  // If there is no such order: nodes of which each reads the next, and the last reads the first.
  std::vector<int> cycle;
};

// `sources` has, for each node, the nodes that it reads.
Order FindOrder(const std::vector<std::vector<int>>& sources);

}  // namespace kiln
