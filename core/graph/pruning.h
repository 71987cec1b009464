// Cuts a graph down to one of its manifest's signatures. Thread-safe.

#pragma once

#include "absl/status/status.h"
#include "core/graph/graph.h"
#include "kiln/v1/manifest.pb.h"

namespace kiln {

// Fails for too many signatures, and for one that is empty, repeats an output or another signature,
// or names an output that the manifest lacks.
absl::Status CheckSignatures(const v1::Manifest& manifest);

// What the signature's outputs depend on. `graph` is as BuildGraph() made it from `manifest`. Only
// the inputs are renumbered, so any other value has the same number in every signature.
//
// An input is not kept just for the size of an axis that a kept input has too. It is kept if a kept
// input falls back on it.
Graph Pruned(Graph graph, const v1::Manifest& manifest, const v1::Manifest::Signature& signature);

// A manifest with only the inputs and outputs that `graph` has. An axis keeps the bounds that the
// other inputs put on its name.
v1::Manifest DeclarationsOf(const Graph& graph, const v1::Manifest& manifest);

}  // namespace kiln
