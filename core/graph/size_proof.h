// Finds the graphs that refuse every input because of their sizes. Thread-safe.

#pragma once

#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/graph/graph.h"

namespace kiln {

// Runs the ops' shape checks on inputs with these specs, some of whose sizes may be unknown.
using TryInputs = absl::FunctionRef<absl::Status(const NamedSpecs&)>;

// Fails only if it can prove that no non-empty input can run. The error is then the one that an op
// reports.
//
// It follows each free size of the inputs through the nodes as a formula. Where a node needs two
// formulas to be equal, and only a few sizes make them so, it tries each of those. `graph` is as
// BuildGraph() made it, less any nodes that are dead.
//
// Gives a warning if two branches differ in size for all inputs but the smallest, which run only
// because a size of 1 broadcasts. That is nearly always a wrong padding.
absl::StatusOr<std::optional<Warning>> CheckSomeInputRuns(const Graph& graph, TryInputs try_inputs);

}  // namespace kiln
