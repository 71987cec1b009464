#include "core/model/signatures.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "core/graph/inputs.h"
#include "core/graph/pruning.h"
#include "core/graph/size_proof.h"
#include "core/model/packed_weights.h"
#include "core/model/steps.h"
#include "core/passes/passes.h"

namespace kiln {
namespace {

// If some input runs the whole graph, then some input runs each part of it.
absl::Status CheckSizes(const v1::Manifest& manifest, const Graph& graph,
                        const LoadOptions& options, std::vector<Warning>& warnings) {
  ABSL_ASSIGN_OR_RETURN(const Steps steps, Steps::Outline(graph));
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

template <typename Names>
bool HasAll(const NamedSpecs& specs, const Names& names) {
  return std::ranges::all_of(names, [&](std::string_view name) { return specs.contains(name); });
}

// Merges the warnings that compiling `graph` gave into those of the signatures before it.
void AddSignatureWarnings(const CompiledGraph& graph, std::vector<Warning> own, bool is_needed,
                          std::vector<Warning>& warnings) {
  for (Warning& warning : own) {
    if (warning.kind == "not_batched" && !graph.manifest().signature().empty()) {
      if (!is_needed) continue;
      warning.message = absl::StrCat("in the signature of ", ListNames(graph.outputs().names()),
                                     ", ", warning.message);
    }
    if (std::ranges::count(warnings, warning.message, &Warning::message) == 0) {
      warnings.push_back(std::move(warning));
    }
  }
}

std::string ListSignatures(const Signatures& signatures) {
  return absl::StrJoin(signatures.all(), ", ", [](std::string* text, const auto& graph) {
    absl::StrAppend(text, "(", ListNames(graph->inputs().names()), ") -> (",
                    ListNames(graph->outputs().names()), ")");
  });
}

}  // namespace

absl::StatusOr<Signatures> Signatures::Compile(v1::Manifest manifest, const Record* record,
                                               const LoadOptions& options, Context& context,
                                               const ManifestLines& lines) {
  Signatures compiled;
  compiled.shared_ = std::make_shared<CompiledGraph::Shared>(std::move(manifest));
  const v1::Manifest& whole = compiled.shared_->manifest;
  ABSL_ASSIGN_OR_RETURN(Graph graph, BuildGraph(whole, lines, record, options, context.warnings));
  ABSL_RETURN_IF_ERROR(CheckSignatures(whole));
  // A node that never runs refuses no input.
  if (options.passes) RemoveDeadNodes(graph);
  ABSL_RETURN_IF_ERROR(CheckSizes(whole, graph, options, context.warnings));

  PackedWeights weights(options.record_limits.bytes, record == nullptr ? 0 : record->bytes());
  size_t values = graph.values.size();
  const auto add = [&](Graph& part) -> absl::Status {
    // A folded constant is known by the number of its value. So the values that the passes add must
    // not have the numbers of those that they added to another signature.
    part.values.resize(values);
    std::vector<Warning> own;
    std::swap(own, context.warnings);
    auto built = CompiledGraph::Build(compiled.shared_, part, options, weights, context);
    std::swap(own, context.warnings);
    ABSL_RETURN_IF_ERROR(built.status());
    values = part.values.size();
    const bool is_needed = std::ranges::any_of(part.outputs, [&](const auto& output) {
      const std::string name(output.name);
      return compiled.With({&name, 1}) == nullptr;
    });
    AddSignatureWarnings(**built, std::move(own), is_needed, context.warnings);
    compiled.graphs_.push_back(*std::move(built));
    return absl::OkStatus();
  };
  bool ends_with_whole = false;
  for (const v1::Manifest::Signature& signature : whole.signature()) {
    Graph part = Pruned(graph, whole, signature);
    ends_with_whole =
        part.inputs.size() == graph.inputs.size() && part.outputs.size() == graph.outputs.size();
    ABSL_RETURN_IF_ERROR(add(part));
  }
  if (!ends_with_whole) {
    ABSL_RETURN_IF_ERROR(add(graph));
  }
  compiled.shared_->bytes = weights.bytes();
  return compiled;
}

const CompiledGraph* Signatures::With(std::span<const std::string> outputs) const {
  const auto found = std::ranges::find_if(
      graphs_, [&](const auto& graph) { return HasAll(graph->outputs(), outputs); });
  return found == graphs_.end() ? nullptr : found->get();
}

absl::StatusOr<const CompiledGraph*> Signatures::Choose(
    std::span<const std::string_view> inputs, std::span<const std::string> outputs) const {
  const CompiledGraph& whole = *graphs_.back();
  if (graphs_.size() == 1) return &whole;
  const auto refuse = [&](const auto&... why) {
    return Invalid(why..., "; its signatures are ", ListSignatures(*this));
  };
  for (const std::string_view name : inputs) {
    if (!whole.inputs().contains(name)) return refuse("unknown input ", Quoted(name));
  }
  for (const std::string& name : outputs) {
    if (!whole.outputs().contains(name)) return refuse("there is no output ", Quoted(name));
  }
  const CompiledGraph& chosen = **std::ranges::find_if(graphs_, [&](const auto& graph) {
    return HasAll(graph->outputs(), outputs) && HasAll(graph->inputs(), inputs);
  });
  for (const v1::TensorInfo& input : chosen.declared().input()) {
    if (input.has_fallback() || std::ranges::count(inputs, input.name()) > 0) continue;
    return refuse("input ", Quoted(input.name()), " is missing");
  }
  return &chosen;
}

void Signatures::DropText() { shared_->manifest.clear_text(); }

}  // namespace kiln
