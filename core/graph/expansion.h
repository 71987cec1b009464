// Writes out the ops that are made of others, so that the passes see their parts.

#pragma once

#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/graph/graph.h"

namespace kiln {

// Checks a node, adds it to the graph, and returns its outputs.
using AddNode = absl::FunctionRef<absl::StatusOr<Wires>(Node)>;

// Each returns the outputs of `node`, which has none yet.

// For a multi_head_attention that its op has accepted, and whose weights all come from the record.
absl::StatusOr<Wires> ExpandAttention(const Node& node, AddNode add);

// For a transformer_encoder, with its layers' weights named as BindEncoder() names them.
absl::StatusOr<Wires> ExpandEncoder(const Node& node, std::span<const Named<Weight>> layers,
                                    AddNode add);

}  // namespace kiln
