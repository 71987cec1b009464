#include "core/model/steps.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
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

absl::StatusOr<Steps> Steps::Compile(const Graph& graph, const OpLimits& limits, Budget budget,
                                     Context& context) {
  ABSL_ASSIGN_OR_RETURN(Steps compiled, Outline(graph));
  Plan plan;
  for (const auto& input : graph.inputs) plan.AddInput(graph.values[input.value].spec());
  absl::flat_hash_map<std::string, std::shared_ptr<const Module>> loaded;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    ABSL_RETURN_IF_ERROR(context.proceed());
    const Node& node = graph.nodes[index];
    Step& step = compiled.steps_[index];
    ABSL_RETURN_IF_ERROR(plan.AddStep(step.label, *step.module, step.inputs, limits).status());
    if (plan.is_view()) step.notes.emplace_back("no copy");
    if (node.internal != nullptr) continue;
    std::shared_ptr<const Module>& module = loaded[node.Key()];
    if (module == nullptr) {
      auto made = compiled.Load(node, plan.prepared_bytes(), budget, context);
      if (!made.ok()) return About(node.label, made.status());
      module = *std::move(made);
    } else if (!node.weights.empty()) {
      step.notes.emplace_back("weights shared");
    }
    step.module = module;
  }
  return compiled;
}

absl::Status Steps::Charge(size_t bytes, Budget budget) const {
  const size_t held = bytes_ + budget.held;
  if (bytes <= budget.limit - std::min(held, budget.limit)) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("its weights need ", bytes, " bytes beside the ",
                                                   held, " loaded so far, but --max-model-bytes ",
                                                   "leaves ", budget.limit));
}

absl::StatusOr<std::shared_ptr<const Module>> Steps::Load(const Node& node, size_t prepared_bytes,
                                                          Budget budget, Context& context) {
  // A table may be most of a model. Its kernel copies it, so it needs no copy here.
  const bool borrows = node.op.has_embedding();
  size_t given = 0;
  for (const auto& weight : node.weights) given += borrows ? 0 : weight.value.spec.bytes();
  ABSL_RETURN_IF_ERROR(Charge(given, budget));
  NamedTensors weights;
  for (const auto& [name, weight] : node.weights) {
    Tensor tensor = weight.make();
    // One view of the record would keep all of it in memory.
    const bool view = !borrows && tensor.buffer().use_count() > 1;
    weights.Add(name, view ? Tensor::CopyOf(tensor.spec(), tensor.bytes().data()) : tensor);
  }
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Module> module, Module::Create(node.op, weights));
  if (std::ranges::any_of(node.inputs,
                          [&](auto& in) { return module->FindPort(in.name)->weight; })) {
    bytes_ += given;
    return module;
  }
  ABSL_RETURN_IF_ERROR(Charge(given + prepared_bytes, budget));
  ABSL_RETURN_IF_ERROR(module->Pack(context));
  size_t kept = 0;
  for (const auto& [name, tensor] : weights) {
    if (!borrows && tensor.buffer().use_count() > 1) kept += tensor.spec().bytes();
  }
  // The kernel holds either the weights or their packed form.
  bytes_ += std::max(kept, prepared_bytes);
  return module;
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
