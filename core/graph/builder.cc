#include "core/graph/builder.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/graph/attributes.h"
#include "core/graph/binding.h"
#include "core/graph/burn_versions.h"
#include "core/graph/expansion.h"
#include "core/graph/inference.h"
#include "core/graph/inputs.h"
#include "core/graph/lazy_weights.h"
#include "core/graph/names.h"
#include "core/graph/size_references.h"
#include "core/graph/spare_weights.h"
#include "core/graph/topological_order.h"
#include "core/ops/registry.h"

namespace kiln {
namespace {

// Once expanded. Every request pays for each.
constexpr size_t kMaxNodes = 100'000;
constexpr size_t kMaxNodeWarnings = 32;

std::string OnLine(const std::vector<int>& lines, int index, std::string_view subject) {
  return lines.empty() ? std::string(subject) : absl::StrCat("line ", lines[index], ": ", subject);
}

class GraphBuilder {
 public:
  GraphBuilder(const v1::Manifest& manifest, const ManifestLines& lines, const Record* record,
               const LoadOptions& options, std::vector<Warning>& warnings)
      : manifest_(manifest),
        lines_(lines),
        record_(record),
        options_(options),
        warnings_(warnings),
        scope_(manifest),
        first_user_(record == nullptr ? 0 : record->tensors().size()) {}

  absl::StatusOr<Graph> Build() && {
    if (manifest_.input().empty() || manifest_.node().empty() || manifest_.output().empty()) {
      return absl::InvalidArgumentError("it needs at least one input, one node and one output");
    }
    ABSL_RETURN_IF_ERROR(AddInputs());
    ABSL_ASSIGN_OR_RETURN(const std::vector<int> order, OrderNodes());
    std::vector<Wires> outputs(order.size());
    for (const int index : order) {
      const absl::StatusOr<Wires> added = AddWritten(index);
      if (!added.ok()) return About(Place(index), added.status());
      scope_.Define(index, outputs[index] = *added);
    }
    for (int index = 0; const v1::Manifest::Output& output : manifest_.output()) {
      ABSL_RETURN_IF_ERROR(About(OnLine(lines_.outputs, index++, "output " + Quoted(output.name())),
                                 AddOutput(output)));
    }
    ReportUnusedNodes(outputs);
    ReportUnusedTensors(outputs);
    return std::move(graph_);
  }

 private:
  std::string Label(int index) const {
    const std::string& name = manifest_.node(index).name();
    return absl::StrCat("node ", index + 1, name.empty() ? "" : " " + Quoted(name));
  }

  std::string Place(int index) const { return OnLine(lines_.nodes, index, Label(index)); }

  void Warn(int index, const Warning& warning) {
    if (warnings_.size() >= kMaxNodeWarnings) return;
    warnings_.push_back({warning.kind, absl::StrCat(Place(index), ": ", warning.message)});
  }

  absl::Status CheckRank(std::string_view whose, const TensorSpec& spec) const {
    if (spec.rank() <= options_.record_limits.rank) return absl::OkStatus();
    return absl::ResourceExhaustedError(absl::StrCat(
        whose, " rank is ", spec.rank(), ", but --max-rank is ", options_.record_limits.rank));
  }

  absl::Status AddInputs() {
    NamedSpecs specs;
    // The size of the axes of each name.
    absl::flat_hash_map<std::string_view, int64_t> named;
    const auto add = [&](const v1::TensorInfo& input) -> absl::Status {
      ABSL_ASSIGN_OR_RETURN(const TensorSpec spec, DeclaredSpec(input));
      ABSL_RETURN_IF_ERROR(CheckRank("its", spec));
      ABSL_RETURN_IF_ERROR(CheckFallback(manifest_, input));
      specs.Add(input.name(), spec);
      Value value{spec.dtype, spec.shape};
      for (int axis = 0; axis < spec.rank(); ++axis) {
        int64_t& size = value.sizes[axis];
        if (size != kUnknownSize) continue;
        size = graph_.algebra.NewSymbol();
        if (input.axes().empty() || input.axes(axis).empty()) continue;
        size = named.try_emplace(input.axes(axis), size).first->second;
      }
      const int added = graph_.AddValue(std::move(value));
      graph_.inputs.Add(input.name(), added);
      for (int axis = 0; const std::string& name : input.axes()) {
        if (!name.empty()) named_axes_.try_emplace(name, ValueAxis{added, axis});
        ++axis;
      }
      return scope_.AddInput(input.name(), added);
    };
    for (int index = 0; const v1::TensorInfo& input : manifest_.input()) {
      ABSL_RETURN_IF_ERROR(
          About(OnLine(lines_.inputs, index++, "input " + Quoted(input.name())), add(input)));
    }
    ABSL_RETURN_IF_ERROR(CheckIgnoredInputs(manifest_));
    // No request could fit axes of one name that are declared with different sizes.
    return MatchInputs(manifest_, specs).status();
  }

  // With the manifest's layout, unless it has its own.
  v1::Op OpAt(int index) const {
    v1::Op op = manifest_.node(index).op();
    if (LacksLayout(op)) SetLayout(manifest_.layout(), op);
    return op;
  }

  static absl::StatusOr<Ports> PortsOfOp(const v1::Op& op) {
    ABSL_ASSIGN_OR_RETURN(const OpDefinition* definition, FindOp(op));
    return definition->ports(op);
  }

  absl::StatusOr<std::vector<int>> OrderNodes() {
    for (int index = 0; index < manifest_.node_size(); ++index) {
      ABSL_RETURN_IF_ERROR(About(Place(index), scope_.Declare(index)));
    }
    std::vector<std::vector<int>> sources(manifest_.node_size());
    const auto find_sources = [&](int index) -> absl::Status {
      ABSL_ASSIGN_OR_RETURN(const Ports ports, PortsOfOp(OpAt(index)));
      ABSL_ASSIGN_OR_RETURN(sources[index], scope_.Sources(index, ports));
      return absl::OkStatus();
    };
    for (int index = 0; index < manifest_.node_size(); ++index) {
      ABSL_RETURN_IF_ERROR(About(Place(index), find_sources(index)));
    }
    Order order = FindOrder(sources);
    if (order.cycle.empty()) return std::move(order.nodes);
    return absl::InvalidArgumentError(DescribeCycle(order.cycle));
  }

  std::string DescribeCycle(const std::vector<int>& cycle) const {
    constexpr size_t kMostNamed = 16;
    std::string text = Place(cycle[0]) + ": it is in a cycle: it reads ";
    for (size_t i = 1; i < std::min(cycle.size(), kMostNamed); ++i) {
      absl::StrAppend(&text, Label(cycle[i]), ", which reads ");
    }
    if (cycle.size() > kMostNamed) absl::StrAppend(&text, "more nodes, which read ");
    return absl::StrCat(text, Label(cycle[0]),
                        " (a first input that is not wired reads the node written before)");
  }

  Named<Weight> Use(int index, const Binding& binding) {
    Named<Weight> weights;
    const RecordTensor* start = binding[0].value;
    std::optional<size_t> shared;
    for (const auto& [port, found] : binding) {
      const size_t position = found - record_->tensors().data();
      if (first_user_[position] == nullptr) first_user_[position] = start;
      if (first_user_[position] != start) shared = position;
      weights.Add(port, WeightOf(found->tensor, absl::StrCat(position)));
    }
    if (shared && record_->positional()) {
      Warn(index, {"overlapping_weights",
                   absl::StrCat("it takes tensor ", *shared, ", as does a node that starts at ",
                                "another position; one of them may need `bias: false`")});
    }
    return weights;
  }

  absl::StatusOr<ValueAxis> FindAxis(const Node& node, const SizeReference& reference) const {
    if (reference.axis) return FindReferredAxis(graph_, node, reference);
    if (named_axes_.contains(reference.name)) return named_axes_.at(reference.name);
    std::vector<std::string_view> names;
    names.reserve(named_axes_.size());
    for (const auto& entry : named_axes_) names.push_back(entry.first);
    std::ranges::sort(names);
    return absl::InvalidArgumentError(absl::StrCat("no input has an axis named ",
                                                   Quoted(reference.name), "; the names are ",
                                                   ListNames(names)));
  }

  absl::StatusOr<Wires> AddWritten(int index) {
    const std::string& path = manifest_.node(index).weights();
    Node node{.op = OpAt(index), .label = Label(index)};
    ABSL_ASSIGN_OR_RETURN(const Ports ports, PortsOfOp(node.op));
    ABSL_ASSIGN_OR_RETURN(node.inputs, scope_.Wire(index, ports));
    ABSL_RETURN_IF_ERROR(RewireSizes(
        graph_, node, [&](const SizeReference& reference) { return FindAxis(node, reference); }));
    if (!path.empty() && record_ == nullptr) {
      return absl::InvalidArgumentError("it has weights, but the manifest names no record");
    }
    if (record_ != nullptr) {
      AdoptBurnFormula(*record_, node.op);
      if (const auto doubt = FindChangedDefault(*record_, node.op, path)) {
        if (options_.strict) return absl::InvalidArgumentError(doubt->message);
        Warn(index, *doubt);
      }
    }
    const auto add = [this](Node part) { return Add(std::move(part)); };
    const Composite& composite = DefinitionOf(node.op).composite;
    if (composite.is_stack()) {
      if (path.empty())
        return About(OpName(node.op), absl::InvalidArgumentError("it needs weights"));
      ABSL_ASSIGN_OR_RETURN(const auto bindings, BindStack(node.op, *record_, path));
      std::vector<Named<Weight>> layers;
      layers.reserve(bindings.size());
      for (const Binding& binding : bindings) layers.push_back(Use(index, binding));
      const absl::StatusOr<Wires> outputs = Expand(node, layers, add);
      return outputs.ok() ? outputs : About(OpName(node.op), outputs.status());
    }
    if (!path.empty()) {
      ABSL_ASSIGN_OR_RETURN(const Binding binding, BindOp(node.op, *record_, path));
      node.weights = Use(index, binding);
    }
    const bool is_sent_weights = std::ranges::any_of(
        ports, [&](const Port& port) { return port.weight && node.inputs.contains(port.name); });
    if (composite.expand == nullptr || is_sent_weights) return Add(std::move(node));
    ABSL_RETURN_IF_ERROR(InferOutputs(graph_, node, options_.op_limits).status());
    return Expand(node, {&node.weights, 1}, add);
  }

  absl::StatusOr<Wires> Add(Node node) {
    if (graph_.nodes.size() == kMaxNodes) {
      return absl::ResourceExhaustedError(
          absl::StrCat("a graph may have at most ", kMaxNodes, " nodes"));
    }
    ABSL_ASSIGN_OR_RETURN(const NamedSpecs outputs, InferOutputs(graph_, node, options_.op_limits));
    for (const auto& output : outputs) {
      ABSL_RETURN_IF_ERROR(CheckRank("its output's", output.value));
    }
    AddOutputs(graph_, node, outputs);
    return graph_.nodes.emplace_back(std::move(node)).outputs;
  }

  absl::Status AddOutput(const v1::Manifest::Output& output) {
    const std::string& name = output.name();
    if (name.empty() || Printable(name) != name || !output_names_.insert(name).second) {
      return absl::InvalidArgumentError("it needs a name of its own, of printable UTF-8");
    }
    absl::StatusOr<int> value = scope_.Find(output.value().empty() ? name : output.value());
    if (!value.ok() && output.value().empty() && manifest_.output_size() == 1 &&
        manifest_.node().rbegin()->name().empty()) {
      value = scope_.Last();
    }
    ABSL_RETURN_IF_ERROR(value.status());
    graph_.outputs.Add(name, *value);
    return absl::OkStatus();
  }

  // `outputs` are those of each node as written.
  void ReportUnusedNodes(const std::vector<Wires>& outputs) {
    std::vector<bool> read(graph_.values.size());
    for (const auto& output : graph_.outputs) read[output.value] = true;
    for (const Node& node : graph_.nodes) {
      for (const auto& input : node.inputs) read[input.value] = true;
    }
    for (int index = 0; index < std::ssize(outputs); ++index) {
      if (std::ranges::any_of(outputs[index], [&](auto& out) -> bool { return read[out.value]; })) {
        continue;
      }
      Warn(index, {"unused_node", "no output uses its result"});
    }
  }

  // Whether transformers' `classifier` gives one row for each text.
  bool ClassifiesTexts(const std::vector<Wires>& outputs) const {
    const auto found =
        std::ranges::find(manifest_.node(), "classifier", &v1::Manifest::Node::weights);
    return found != manifest_.node().end() &&
           graph_.values[outputs[found - manifest_.node().begin()][0].value].rank() == 2;
  }

  // Integer tensors are counters and caches, such as PyTorch's num_batches_tracked.
  void ReportUnusedTensors(const std::vector<Wires>& outputs) {
    if (record_ == nullptr) return;
    const SpareWeights spare(*record_, ClassifiesTexts(outputs));
    std::vector<std::string_view> paths;
    for (size_t position = 0; position < first_user_.size(); ++position) {
      const RecordTensor& tensor = record_->tensors()[position];
      if (first_user_[position] == nullptr && IsFloat(tensor.tensor.dtype()) &&
          !spare.Contains(tensor.path)) {
        paths.push_back(tensor.path);
      }
    }
    if (paths.empty()) return;
    warnings_.push_back(
        {"unused_tensor", absl::StrCat("no node uses ", paths.size(),
                                       " of the record's tensors: ", ListNames(paths))});
  }

  const v1::Manifest& manifest_;
  const ManifestLines& lines_;
  const Record* record_;
  const LoadOptions& options_;
  std::vector<Warning>& warnings_;
  Graph graph_;
  // An input's axis of each name.
  absl::flat_hash_map<std::string_view, ValueAxis> named_axes_;
  Scope scope_;
  // For each of the record's tensors, the first tensor of the first binding that took it.
  std::vector<const RecordTensor*> first_user_;
  absl::flat_hash_set<std::string_view> output_names_;
};

}  // namespace

absl::StatusOr<Graph> BuildGraph(const v1::Manifest& manifest, const ManifestLines& lines,
                                 const Record* record, const LoadOptions& options,
                                 std::vector<Warning>& warnings) {
  return GraphBuilder(manifest, lines, record, options, warnings).Build();
}

}  // namespace kiln
