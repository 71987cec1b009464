// Runs a graph as it loads, so that the first requests find their kernels compiled.

#pragma once

#include "absl/status/statusor.h"
#include "core/model/compiled_graph.h"

namespace kiln {

// Runs the graph on zeros, with guessed sizes. It is not an error if the graph refuses those sizes.
absl::Status WarmUp(const CompiledGraph& graph, const OpLimits& limits, Context& context);

// Runs the graph on `inputs`, which may be misaligned. Returns the outputs.
absl::StatusOr<NamedTensors> WarmUpOn(const CompiledGraph& graph, const NamedTensors& inputs,
                                      const LoadOptions& options, Context& context);

}  // namespace kiln
