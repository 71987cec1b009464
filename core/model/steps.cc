#include "core/model/steps.h"

#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "core/errors/quote.h"

namespace kiln {

absl::StatusOr<Steps> Steps::Outline(const Graph& graph) {
  std::vector<Plan::Value> numbers(graph.values.size());
  Plan::Value count = 0;
  const auto numbered = [&](Wires wires) {
    for (auto& wire : wires) wire.value = numbers[wire.value];
    return wires;
  };
  Steps compiled;
  for (const auto& input : graph.inputs) numbers[input.value] = count++;
  for (const Node& node : graph.nodes) {
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Module> module, node.Outliner());
    compiled.steps_.push_back({node.label, node.notes, std::move(module), numbered(node.inputs)});
    for (const auto& output : node.outputs) numbers[output.value] = count++;
  }
  compiled.outputs_ = numbered(graph.outputs);
  return compiled;
}

absl::StatusOr<Steps> Steps::Compile(const Graph& graph, const OpLimits& limits,
                                     PackedWeights& weights, Context& context) {
  ABSL_ASSIGN_OR_RETURN(Steps compiled, Outline(graph));
  Plan plan;
  for (const auto& input : graph.inputs) plan.AddInput(graph.values[input.value].spec());
  absl::flat_hash_set<const Module*> used;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    ABSL_RETURN_IF_ERROR(context.proceed());
    const Node& node = graph.nodes[index];
    Step& step = compiled.steps_[index];
    ABSL_RETURN_IF_ERROR(plan.AddStep(step.label, *step.module, step.inputs, limits).status());
    if (plan.is_view()) step.notes.emplace_back("no copy");
    if (node.internal != nullptr) continue;
    auto module = weights.ModuleOf(node, plan.prepared_bytes(), context);
    if (!module.ok()) return About(node.label, module.status());
    step.module = *std::move(module);
    if (!used.insert(step.module.get()).second && !node.weights.empty()) {
      step.notes.emplace_back("weights shared");
    }
    if (node.outer != nullptr) step.module = Module::CreateAround(*node.outer, step.module);
  }
  return compiled;
}

absl::StatusOr<Plan> Steps::MakePlan(const NamedSpecs& inputs, std::span<const int> positions,
                                     std::span<const std::string> wanted, const OpLimits& limits,
                                     Profile* profile) const {
  const auto reordered = [&](Plan::Values values) {
    for (auto& [name, value] : values) {
      if (value < positions.size()) value = positions[value];
    }
    return values;
  };
  Plan plan(steps_.size(), profile);
  for (const auto& input : inputs) plan.AddInput(input.value);
  for (const Step& step : steps_) {
    ABSL_RETURN_IF_ERROR(
        plan.AddStep(step.label, *step.module, reordered(step.inputs), limits).status());
  }
  ABSL_RETURN_IF_ERROR(plan.SetOutputs(reordered(outputs_), wanted));
  return plan;
}

}  // namespace kiln
