#include "core/passes/rewriter.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <utility>

#include "core/graph/inference.h"
#include "core/passes/passes.h"

namespace kiln {

Rewriter::Rewriter(Graph& graph, const OpLimits& limits)
    : graph_(graph), limits_(limits), sources_(graph.values.size()), readers_(graph.values.size()) {
  for (const Node& node : graph.nodes) {
    for (const auto& input : node.inputs) ++readers_[input.value];
  }
  for (const auto& output : graph.outputs) ++readers_[output.value];
}

void Rewriter::Run(Graph& graph, const OpLimits& limits, Rule rule) {
  Rewriter rewriter(graph, limits);
  // By value, the one to read in its place.
  std::vector<int> same(graph.values.size());
  std::iota(same.begin(), same.end(), 0);
  for (Node& node : std::exchange(graph.nodes, {})) {
    for (auto& input : node.inputs) input.value = same[input.value];
    rewriter.label_ = node.label;
    const int equal = node.outputs.size() == 1 ? rule(rewriter, node).value_or(kRefused) : kRefused;
    if (equal == kRefused) {
      rewriter.Keep(std::move(node));
    } else {
      same[node.y()] = equal;
    }
  }
  for (auto& output : graph.outputs) output.value = same[output.value];
  graph.nodes.assign(std::make_move_iterator(rewriter.kept_.begin()),
                     std::make_move_iterator(rewriter.kept_.end()));
  RemoveDeadNodes(graph);
}

const Node* Rewriter::Source(int value) const { return sources_[value]; }

const Node* Rewriter::Source(int value, v1::Op::KindCase kind) const {
  const Node* node = Source(value);
  return node != nullptr && node->op.kind_case() == kind ? node : nullptr;
}

bool Rewriter::HasOneReader(int value) const {
  return value < std::ssize(readers_) && readers_[value] == 1;
}

int Rewriter::Add(v1::Op op, Wires inputs, Named<Weight> weights, std::string note) {
  if (std::ranges::count(inputs, kRefused, &Wires::Entry::value) > 0) return kRefused;
  Node node{std::move(op), std::move(inputs), std::move(weights), label_};
  if (!note.empty()) node.notes.push_back(std::move(note));
  const absl::StatusOr<NamedSpecs> outputs = InferOutputs(graph_, node, limits_);
  if (!outputs.ok()) return kRefused;
  AddOutputs(graph_, node, *outputs);
  sources_.resize(graph_.values.size());
  return Keep(std::move(node)).y();
}

const Node& Rewriter::Keep(Node node) {
  const Node& kept = kept_.emplace_back(std::move(node));
  sources_[kept.y()] = &kept;
  return kept;
}

}  // namespace kiln
