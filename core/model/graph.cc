#include "core/model/graph.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/model/binding.h"
#include "core/model/scope.h"
#include "core/model/signature.h"
#include "core/tensor/text.h"

namespace kiln {

// Checks a manifest by planning it with the sizes that it declares.
class Graph::Builder {
 public:
  Builder(Graph& graph, const Record* record, const LoadOptions& options, Context& context)
      : graph_(graph), record_(record), options_(options), context_(context) {}

  absl::Status Build() {
    const v1::Manifest& manifest = graph_.manifest_;
    if (manifest.input().empty() || manifest.node().empty() || manifest.output().empty()) {
      return absl::InvalidArgumentError("it needs at least one input, one node and one output");
    }
    for (const v1::TensorInfo& input : manifest.input()) {
      ABSL_RETURN_IF_ERROR(About(absl::StrCat("input ", Quoted(input.name())), AddInput(input)));
    }
    // No request could fit axes of one name that are declared with different sizes.
    ABSL_RETURN_IF_ERROR(MatchInputs(manifest, graph_.inputs_).status());
    for (const v1::Manifest::Node& node : manifest.node()) {
      std::string label = absl::StrCat("node ", graph_.nodes_.size() + 1);
      if (!node.name().empty()) absl::StrAppend(&label, " ", Quoted(node.name()));
      ABSL_RETURN_IF_ERROR(About(label, AddNode(node, label)));
    }
    for (const v1::Manifest::Output& output : manifest.output()) {
      ABSL_RETURN_IF_ERROR(
          About(absl::StrCat("output ", Quoted(output.name())), AddOutput(output)));
    }
    if (std::ranges::none_of(graph_.outputs_,
                             [&](auto& out) { return out.value >= scope_.Previous(); })) {
      context_.warnings.push_back(
          {"unused_node", graph_.nodes_.back().label + ": no output uses its result"});
    }
    return absl::OkStatus();
  }

 private:
  absl::Status AddInput(const v1::TensorInfo& input) {
    ABSL_ASSIGN_OR_RETURN(const TensorSpec spec, DeclaredSpec(input));
    if (spec.rank() > options_.record_limits.rank) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "its rank is ", spec.rank(), ", but --max-rank is ", options_.record_limits.rank));
    }
    graph_.inputs_.Add(input.name(), spec);
    return scope_.AddInput(input.name(), plan_.AddInput(spec));
  }

  absl::StatusOr<NamedTensors> Weights(const v1::Manifest::Node& node, std::string_view label) {
    if (node.weights().empty()) return NamedTensors();
    if (record_ == nullptr) {
      return absl::InvalidArgumentError("it has weights, but the manifest names no record");
    }
    ABSL_ASSIGN_OR_RETURN(NamedTensors weights, FindWeights(node.op(), *record_, node.weights()));
    if (std::optional<Warning> warning = CheckBurnVersion(node.op(), *record_)) {
      context_.warnings.push_back({warning->kind, absl::StrCat(label, ": ", warning->message)});
    }
    // One view of the record would keep all of it in memory.
    for (auto& [name, tensor] : weights) {
      ABSL_RETURN_IF_ERROR(Charge(tensor.spec().bytes()));
      tensor = Tensor::CopyOf(tensor.spec(), tensor.bytes().data());
    }
    return weights;
  }

  absl::Status AddNode(const v1::Manifest::Node& node, const std::string& label) {
    const size_t bytes_before = graph_.bytes_;
    ABSL_ASSIGN_OR_RETURN(const NamedTensors weights, Weights(node, label));
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Module> module, Module::Create(node.op(), weights));
    ABSL_ASSIGN_OR_RETURN(Plan::Values inputs, scope_.Wire(node, *module));
    ABSL_ASSIGN_OR_RETURN(Plan::Values outputs,
                          plan_.AddStep("", *module, inputs, options_.op_limits));
    if (std::ranges::none_of(inputs, [&](auto& in) { return module->FindPort(in.name)->weight; })) {
      const size_t copied = graph_.bytes_ - bytes_before;
      ABSL_RETURN_IF_ERROR(Charge(plan_.prepared_bytes()));
      ABSL_RETURN_IF_ERROR(module->Pack(context_));
      // The kernel holds either the copies or what it made of them.
      graph_.bytes_ = bytes_before + std::max(copied, plan_.prepared_bytes());
    }
    graph_.nodes_.push_back({label, std::move(module), std::move(inputs)});
    return scope_.AddNode(node.name(), std::move(outputs));
  }

  absl::Status AddOutput(const v1::Manifest::Output& output) {
    const v1::Manifest& manifest = graph_.manifest_;
    const std::string& name = output.name();
    if (name.empty() || Printable(name) != name || !output_names_.insert(name).second) {
      return absl::InvalidArgumentError("it needs a name of its own, of printable UTF-8");
    }
    absl::StatusOr<Plan::Value> value = scope_.Find(output.value().empty() ? name : output.value());
    if (!value.ok() && output.value().empty() && manifest.output_size() == 1 &&
        manifest.node().rbegin()->name().empty()) {
      value = scope_.Previous();
    }
    ABSL_RETURN_IF_ERROR(value.status());
    graph_.outputs_.Add(name, *value);
    graph_.output_specs_.Add(name, plan_.spec(*value));
    return absl::OkStatus();
  }

  absl::Status Charge(size_t bytes) {
    const size_t held = graph_.bytes_ + (record_ == nullptr ? 0 : record_->bytes());
    const size_t budget = options_.record_limits.bytes;
    if (bytes > budget - std::min(held, budget)) {
      return absl::ResourceExhaustedError(
          absl::StrCat("its weights need ", bytes, " bytes beside the ", held,
                       " loaded so far, but --max-model-bytes leaves ", budget));
    }
    graph_.bytes_ += bytes;
    return absl::OkStatus();
  }

  Graph& graph_;
  const Record* record_;
  const LoadOptions& options_;
  Context& context_;
  Plan plan_;
  Scope scope_;
  absl::flat_hash_set<std::string_view> output_names_;
};

absl::StatusOr<std::unique_ptr<const Graph>> Graph::Build(v1::Manifest manifest,
                                                          const Record* record,
                                                          const LoadOptions& options,
                                                          Context& context) {
  auto graph = absl::WrapUnique(new Graph(std::move(manifest)));
  ABSL_RETURN_IF_ERROR(Builder(*graph, record, options, context).Build());
  return graph;
}

absl::StatusOr<Plan> Graph::MakePlan(const NamedSpecs& inputs, std::span<const std::string> wanted,
                                     const OpLimits& limits) const {
  ABSL_ASSIGN_OR_RETURN(const std::vector<int> positions, MatchInputs(manifest_, inputs));
  const auto reordered = [&](Plan::Values values) {
    for (auto& [name, value] : values) {
      if (value < positions.size()) value = positions[value];
    }
    return values;
  };
  Plan plan;
  for (const auto& input : inputs) plan.AddInput(input.value);
  for (const Node& node : nodes_) {
    ABSL_RETURN_IF_ERROR(
        plan.AddStep(node.label, *node.module, reordered(node.inputs), limits).status());
  }
  ABSL_RETURN_IF_ERROR(plan.SetOutputs(reordered(outputs_), wanted));
  return plan;
}

absl::Status Graph::Warm(const OpLimits& limits, Context& context) const {
  constexpr size_t kMaxBytes = 16 << 20;
  // Ops work in blocks whose sizes are powers of two, and 255 is made of many of those.
  for (const int64_t size : {1, 255}) {
    NamedSpecs specs = inputs_;
    for (auto& [name, spec] : specs) std::ranges::replace(spec.shape, kUnknownSize, size);
    if (!std::ranges::all_of(specs, [](auto& in) { return in.value.CheckedBytes().ok(); })) {
      continue;
    }
    // The sizes are a guess, which the nodes may refuse; so may they refuse zeros.
    const absl::StatusOr<Plan> plan = MakePlan(specs, {}, limits);
    if (!plan.ok() || plan->Measure(1).peak > kMaxBytes) continue;
    std::vector<Tensor> zeros;
    for (const auto& [name, spec] : specs) {
      std::ranges::fill(zeros.emplace_back(Tensor::Allocate(spec)).mutable_bytes(), std::byte{0});
    }
    Context trial{context.buffers, context.primitives};
    const absl::Status status = plan->Run(std::move(zeros), trial).status();
    if (absl::IsInternal(status)) return status;
  }
  return absl::OkStatus();
}

}  // namespace kiln
