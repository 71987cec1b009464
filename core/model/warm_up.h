// Runs a graph as it loads, so that the first requests find their kernels compiled.

#pragma once

#include <cstddef>
#include <functional>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/model/compiled_graph.h"

namespace kiln {

// Calls `run` with `context` or a copy of it. `run` runs a graph, which may take any time, and
// meanwhile the load holds `bytes` of memory.
using TrialRunner = std::function<absl::Status(size_t bytes, Context& context,
                                               absl::FunctionRef<absl::Status(Context&)> run)>;

inline absl::Status RunTrialHere(size_t /*bytes*/, Context& context,
                                 absl::FunctionRef<absl::Status(Context&)> run) {
  return run(context);
}

// Runs the graph on zeros, with guessed sizes. It is not an error if the graph refuses those sizes.
absl::Status WarmUp(const CompiledGraph& graph, const OpLimits& limits, const TrialRunner& runner,
                    Context& context);

// Runs the graph on `inputs`, which may be misaligned. Returns the outputs.
absl::StatusOr<NamedTensors> WarmUpOn(const CompiledGraph& graph, const NamedTensors& inputs,
                                      const LoadOptions& options, const TrialRunner& runner,
                                      Context& context);

}  // namespace kiln
