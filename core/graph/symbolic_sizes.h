// Works out which sizes must be equal, among those that are unknown until a request arrives.

#pragma once

#include <optional>
#include <string_view>

#include "core/graph/graph.h"

namespace kiln {

// Replaces each kUnknownSize in the inferred outputs of `node` with a symbol, or with a number if
// the symbols cancel. A size that no AxisRule relates to an existing symbol gets a new symbol.
void NameSizes(Graph& graph, const Node& node);

// The value of a size expression that reads the inputs of `node`. Nullopt if it cannot be read.
std::optional<SizeAlgebra::Quantity> EvaluateSymbolically(Graph& graph, const Node& node,
                                                          std::string_view text);

}  // namespace kiln
