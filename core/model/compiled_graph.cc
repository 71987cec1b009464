#include "core/model/compiled_graph.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>
#include <vector>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "core/graph/inputs.h"
#include "core/graph/pruning.h"
#include "core/model/packed_weights.h"
#include "core/model/steps.h"
#include "core/passes/passes.h"
#include "core/plan/profile.h"
#include "kiln/v1/models.pb.h"

namespace kiln {
namespace {

NamedSpecs SpecsOf(const Graph& graph, const Wires& wires) {
  NamedSpecs specs;
  for (const auto& [name, value] : wires) specs.Add(name, graph.values[value].spec());
  return specs;
}

}  // namespace

struct CompiledGraph::Parts {
  std::shared_ptr<const Shared> shared;
  v1::Manifest declared = {};
  NamedSpecs inputs = {};
  NamedSpecs outputs = {};
  std::optional<Batching> batching = std::nullopt;
  std::vector<IndexLimit> index_limits = {};
  DType precision = DType::kFp32;
  // The steps before the passes, and after them.
  Steps written = {};
  Steps steps = {};
  std::unique_ptr<Profile> profile = nullptr;
  Pace pace = {};
};

CompiledGraph::CompiledGraph(std::shared_ptr<const Shared> shared)
    : parts_(new Parts{std::move(shared)}) {}
CompiledGraph::~CompiledGraph() = default;

const v1::Manifest& CompiledGraph::manifest() const { return parts_->shared->manifest; }
const v1::Manifest& CompiledGraph::declared() const { return parts_->declared; }
const NamedSpecs& CompiledGraph::inputs() const { return parts_->inputs; }
const NamedSpecs& CompiledGraph::outputs() const { return parts_->outputs; }
const std::optional<Batching>& CompiledGraph::batching() const { return parts_->batching; }
const std::vector<IndexLimit>& CompiledGraph::index_limits() const { return parts_->index_limits; }
DType CompiledGraph::precision() const { return parts_->precision; }
size_t CompiledGraph::bytes() const { return parts_->shared->bytes; }
CompiledGraph::Pace& CompiledGraph::pace() const { return parts_->pace; }

absl::StatusOr<std::unique_ptr<const CompiledGraph>> CompiledGraph::Build(
    std::shared_ptr<const Shared> shared, Graph& graph, const LoadOptions& options,
    PackedWeights& weights, Context& context) {
  auto compiled = absl::WrapUnique(new CompiledGraph(std::move(shared)));
  Parts& parts = *compiled->parts_;
  const v1::Manifest& manifest = compiled->manifest();
  parts.declared = DeclarationsOf(graph, manifest);
  parts.inputs = SpecsOf(graph, graph.inputs);
  parts.outputs = SpecsOf(graph, graph.outputs);
  parts.index_limits = FindIndexLimits(graph);
  ABSL_ASSIGN_OR_RETURN(parts.written, Steps::Outline(graph));
  size_t folded = 0;
  if (options.passes) {
    folded =
        RaisePrimitives(graph, options.op_limits, weights.room() + options.spare_bytes, context);
  }
  parts.batching = FindBatching(parts.declared, graph, context.warnings);
  ABSL_ASSIGN_OR_RETURN(parts.precision,
                        ApplyPrecision(manifest.precision(), graph, context.warnings));
  const bool pads = parts.batching && parts.batching->pads();
  if (options.passes) RunPasses(graph, pads && manifest.has_text());
  weights.Hold(folded);
  ABSL_ASSIGN_OR_RETURN(parts.steps, Steps::Compile(graph, options.op_limits, weights, context));
  weights.Release(folded);
  parts.profile = std::make_unique<Profile>(graph.nodes.size());
  return compiled;
}

absl::StatusOr<Plan> CompiledGraph::MakePlan(const NamedSpecs& inputs,
                                             std::span<const std::string> wanted,
                                             const OpLimits& limits) const {
  ABSL_ASSIGN_OR_RETURN(const std::vector<int> positions, MatchInputs(declared(), inputs));
  absl::StatusOr<Plan> plan =
      parts_->steps.MakePlan(inputs, positions, wanted, limits, parts_->profile.get());
  if (plan.ok()) return plan;
  // Report the error in terms of the manifest's nodes and shapes, which the caller knows, and not
  // of what the passes made of them.
  ABSL_RETURN_IF_ERROR(WithInputs(
      parts_->written.MakePlan(inputs, positions, {}, limits, nullptr).status(), inputs));
  return plan;
}

int CompiledGraph::BatchAxisOfOutput(std::string_view name) const {
  const auto found = std::ranges::find(outputs(), name, &NamedSpecs::Entry::name);
  return batching()->outputs[found - outputs().begin()].batch;
}

void CompiledGraph::RestartProfile() const { parts_->profile->Restart(); }

void CompiledGraph::DescribeSteps(v1::DescribeResponse& response) const {
  const Profile::Totals totals = parts_->profile->totals();
  response.set_timed_runs(totals.runs);
  for (size_t index = 0; const Steps::Step& step : parts_->steps.steps()) {
    const Profile::Step& timed = totals.steps[index++];
    v1::PlanStep& described = *response.add_steps();
    described.set_op(step.module->name());
    described.set_nodes(step.label);
    described.mutable_notes()->Assign(step.notes.begin(), step.notes.end());
    described.set_implementation(timed.implementation);
    described.set_seconds(std::chrono::duration<double>(timed.time).count());
  }
}

}  // namespace kiln
