#include "core/model/compiled_graph.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>
#include <vector>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "core/graph/inputs.h"
#include "core/graph/size_proof.h"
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

// `steps` are the outline of `graph`.
absl::Status CheckSizes(const v1::Manifest& manifest, const Graph& graph, const Steps& steps,
                        const LoadOptions& options, std::vector<Warning>& warnings) {
  const auto try_inputs = [&](const NamedSpecs& inputs) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const std::vector<int> positions, MatchInputs(manifest, inputs));
    return steps.MakePlan(inputs, positions, {}, options.op_limits, nullptr).status();
  };
  ABSL_ASSIGN_OR_RETURN(std::optional<Warning> doubt, CheckSomeInputRuns(graph, try_inputs));
  if (!doubt) return absl::OkStatus();
  if (options.strict) return absl::InvalidArgumentError(doubt->message);
  warnings.push_back(*std::move(doubt));
  return absl::OkStatus();
}

}  // namespace

struct CompiledGraph::Parts {
  v1::Manifest manifest;
  NamedSpecs inputs = {};
  NamedSpecs outputs = {};
  std::optional<Batching> batching = std::nullopt;
  std::vector<IndexLimit> index_limits = {};
  DType precision = DType::kFp32;
  // The steps before the passes, and after them.
  Steps written = {};
  Steps steps = {};
  std::unique_ptr<Profile> profile = nullptr;
};

CompiledGraph::CompiledGraph(v1::Manifest manifest) : parts_(new Parts{std::move(manifest)}) {}
CompiledGraph::~CompiledGraph() = default;

const v1::Manifest& CompiledGraph::manifest() const { return parts_->manifest; }
const NamedSpecs& CompiledGraph::inputs() const { return parts_->inputs; }
const NamedSpecs& CompiledGraph::outputs() const { return parts_->outputs; }
const std::optional<Batching>& CompiledGraph::batching() const { return parts_->batching; }
const std::vector<IndexLimit>& CompiledGraph::index_limits() const { return parts_->index_limits; }
DType CompiledGraph::precision() const { return parts_->precision; }
size_t CompiledGraph::bytes() const { return parts_->steps.bytes(); }

absl::StatusOr<std::unique_ptr<const CompiledGraph>> CompiledGraph::Build(
    v1::Manifest manifest, const Record* record, const LoadOptions& options, Context& context,
    const ManifestLines& lines) {
  auto compiled = absl::WrapUnique(new CompiledGraph(std::move(manifest)));
  Parts& parts = *compiled->parts_;
  ABSL_ASSIGN_OR_RETURN(Graph graph,
                        BuildGraph(parts.manifest, lines, record, options, context.warnings));
  parts.inputs = SpecsOf(graph, graph.inputs);
  parts.outputs = SpecsOf(graph, graph.outputs);
  parts.index_limits = FindIndexLimits(graph);
  ABSL_ASSIGN_OR_RETURN(parts.written, Steps::Outline(graph));
  // A node that never runs refuses no input.
  if (options.passes) RemoveDeadNodes(graph);
  std::optional<Steps> live;
  if (graph.nodes.size() < parts.written.steps().size()) {
    ABSL_ASSIGN_OR_RETURN(live, Steps::Outline(graph));
  }
  ABSL_RETURN_IF_ERROR(
      CheckSizes(parts.manifest, graph, live ? *live : parts.written, options, context.warnings));
  Steps::Budget budget{options.record_limits.bytes, record ? record->bytes() : 0};
  if (options.passes) {
    const size_t room = budget.limit - std::min(budget.held, budget.limit);
    budget.held += RaisePrimitives(graph, options.op_limits, room + options.spare_bytes, context);
  }
  parts.batching = FindBatching(parts.manifest, graph, context.warnings);
  ABSL_ASSIGN_OR_RETURN(parts.precision,
                        ApplyPrecision(parts.manifest.precision(), graph, context.warnings));
  const bool pads = parts.batching && parts.batching->pads();
  if (options.passes) RunPasses(graph, pads && parts.manifest.has_text());
  ABSL_ASSIGN_OR_RETURN(parts.steps, Steps::Compile(graph, options.op_limits, budget, context));
  parts.profile = std::make_unique<Profile>(graph.nodes.size());
  return compiled;
}

std::unique_ptr<const CompiledGraph> CompiledGraph::WithoutText(
    std::unique_ptr<const CompiledGraph> graph) {
  graph->parts_->manifest.clear_text();
  return graph;
}

absl::StatusOr<Plan> CompiledGraph::MakePlan(const NamedSpecs& inputs,
                                             std::span<const std::string> wanted,
                                             const OpLimits& limits) const {
  ABSL_ASSIGN_OR_RETURN(const std::vector<int> positions, MatchInputs(manifest(), inputs));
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
