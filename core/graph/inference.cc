#include "core/graph/inference.h"

#include <memory>

#include "absl/status/status_macros.h"
#include "core/graph/symbolic_sizes.h"
#include "core/plan/plan.h"

namespace kiln {

absl::StatusOr<NamedSpecs> InferOutputs(const Graph& graph, const Node& node,
                                        const OpLimits& limits) {
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Module> module, node.Outliner());
  Plan plan;
  Plan::Values inputs;
  for (const auto& [port, value] : node.inputs) {
    inputs.Add(port, plan.AddInput(graph.values[value].spec()));
  }
  ABSL_ASSIGN_OR_RETURN(const Plan::Values outputs, plan.AddStep("", *module, inputs, limits));
  ABSL_RETURN_IF_ERROR(plan.SetOutputs(outputs, {}));
  return plan.OutputSpecs();
}

void AddOutputs(Graph& graph, Node& node, const NamedSpecs& outputs) {
  for (const auto& [name, spec] : outputs) {
    node.outputs.Add(name, graph.AddValue({spec.dtype, spec.shape}));
  }
  NameSizes(graph, node);
}

}  // namespace kiln
