// Runs a graph as it loads, so that the first requests find their kernels compiled.

#pragma once

#include "absl/status/statusor.h"
#include "core/model/compiled_graph.h"

namespace kiln {

// On zeros, of sizes that it guesses. A guess that the graph refuses is no failure.
absl::Status WarmUp(const CompiledGraph& graph, const OpLimits& limits, Context& context);

// On these inputs, which may be misaligned. Returns the outputs.
absl::StatusOr<NamedTensors> WarmUpOn(const CompiledGraph& graph, const NamedTensors& inputs,
                                      const LoadOptions& options, Context& context);

}  // namespace kiln
