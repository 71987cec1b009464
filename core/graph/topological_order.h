// Puts nodes in an order in which they can run.

#pragma once

#include <vector>

namespace kiln {

struct Order {
  // Each node comes after all the nodes that it reads, and otherwise stays as close as possible to
  // its original position.
  std::vector<int> nodes;
  // Set if there is no such order: a cycle in which each node reads the next, and the last reads
  // the first.
  std::vector<int> cycle;
};

// `sources` has, for each node, the nodes that it reads.
Order FindOrder(const std::vector<std::vector<int>>& sources);

}  // namespace kiln
