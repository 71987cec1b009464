// Which nodes of a graph work on [batch, length, ...] one position at a time.

#pragma once

#include "core/graph/graph.h"

namespace kiln {

// Whether both values are [batch, length, ...], with one rank, one batch and one length.
bool HaveSamePositions(const Graph& graph, int a, int b);

// Whether each position of the node's only output is the same function of that position of its
// inputs, none of which broadcasts along the batch or the length.
bool TreatsPositionsAlone(const Graph& graph, const Node& node);

}  // namespace kiln
