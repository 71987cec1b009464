#include <algorithm>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/graph/attributes.h"
#include "core/graph/axes.h"
#include "core/graph/lazy_weights.h"
#include "core/graph/size_references.h"
#include "core/ops/registry.h"
#include "core/passes/passes.h"

namespace kiln {
namespace {

// The permutation that moves axis 1 to the end, or the one that moves it back.
Shape ChannelMove(int rank, bool to_last) {
  Shape axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  std::rotate(axes.begin() + 1, to_last ? axes.begin() + 2 : axes.end() - 1, axes.end());
  return axes;
}

// Puts a transpose before and after each node that it converts. The one after is what draws the
// node's readers into the same form.
class ChannelMover {
 public:
  explicit ChannelMover(Graph& graph) : graph_(graph) {}

  void Run() {
    for (Node& node : std::exchange(graph_.nodes, {})) {
      MoveSizeReferences(graph_, node, [&](ValueAxis source) { return WithoutTranspose(source); });
      if (Gains(node)) {
        Convert(std::move(node));
      } else if (MergesCells(node)) {
        MergeCells(std::move(node));
      } else {
        Keep(std::move(node));
      }
    }
  }

 private:
  int Rank(int value) const { return graph_.values[value].rank(); }

  // An axis of the same size, which no transpose has to run for.
  ValueAxis WithoutTranspose(ValueAxis source) const {
    if (!arrive_.contains(source.value)) return source;
    return {last_.at(source.value),
            static_cast<int>(ChannelMove(Rank(source.value), /*to_last=*/false)[source.axis])};
  }

  bool Gains(const Node& node) const {
    const OpNode rules = Describe(graph_, node);
    const ChannelsLast how = rules.rewrites.channels_last;
    if (how == ChannelsLast::kPreferred && IsLayer(node.op)) return !IsChannelsLast(node.op);
    std::vector<int> data;
    for (const auto& [port, value] : node.inputs) {
      if (!IsSizePort(port)) data.push_back(value);
    }
    if (std::ranges::none_of(data, [&](int value) { return arrive_.contains(value); }))
      return false;
    const int rank = Rank(data[0]);
    if (std::ranges::any_of(data, [&](int value) { return Rank(value) != rank; })) return false;
    switch (how) {
      case ChannelsLast::kPreferred:
      case ChannelsLast::kByAttribute:
        return !IsChannelsLast(node.op);
      case ChannelsLast::kElementwise:
        return Rank(node.y()) == rank && !node.inputs.contains("weight");
      case ChannelsLast::kByDim:
        return !rules.axes.reduces || (node.inputs.size() == 1 && rules.dim() > 0);
      case ChannelsLast::kByFunction:
        return true;
      case ChannelsLast::kNever:
        break;
    }
    return false;
  }

  // Whether it makes [N, C, cells] of a value that arrives with its channels last, as a vision
  // transformer does with its patches.
  bool MergesCells(const Node& node) const {
    const OpNode rules = Describe(graph_, node);
    return rules.axes.regroups && arrive_.contains(node.x()) && rules.y().size() == 3 &&
           std::ranges::equal(rules.x().first(2), rules.y().first(2)) &&
           graph_.algebra.Factors(rules.x()) == graph_.algebra.Factors(rules.y());
  }

  void MergeCells(Node node) {
    node.op.mutable_flatten()->set_start_dim(1);
    node.op.mutable_flatten()->set_end_dim(-2);
    node.inputs = {{"x", last_.at(node.x())}};
    node.notes.emplace_back("channels-last");
    KeepWithChannelsLast(std::move(node));
  }

  // For a node that now makes its y with the channels last.
  void KeepWithChannelsLast(Node node) {
    const int y = node.y();
    const int twin = node.outputs[0].value = AddTwin(y);
    const std::string label = node.label;
    Keep(std::move(node));
    Transpose(twin, y, /*to_last=*/false, label);
  }

  void Keep(Node node) {
    const auto permutation = DefinitionOf(node.op).axes.permutation;
    // One that undoes the transpose before it draws nothing after it.
    if (permutation != nullptr && !arrive_.contains(node.x())) {
      const int rank = Rank(node.x());
      if (rank >= 3 && permutation(node.op, rank) == ChannelMove(rank, /*to_last=*/false)) {
        arrive_.insert(node.y());
        last_[node.y()] = node.x();
      }
    }
    graph_.nodes.push_back(std::move(node));
  }

  // A new value, which is `value` with its channels last.
  int AddTwin(int value) {
    Value twin = graph_.values[value];
    std::rotate(twin.sizes.begin() + 1, twin.sizes.begin() + 2, twin.sizes.end());
    return graph_.AddValue(std::move(twin));
  }

  void Transpose(int from, int to, bool to_last, const std::string& label) {
    Keep({.op = PermuteOp(ChannelMove(Rank(from), to_last)),
          .inputs = {{"x", from}},
          .label = label,
          .notes = {to_last ? "to channels-last" : "from channels-last"},
          .outputs = {{"y", to}}});
  }

  void Convert(Node node) {
    const OpDefinition& definition = DefinitionOf(node.op);
    const ChannelsLast how = definition.rewrites.channels_last;
    const int rank = Rank(node.x());
    for (auto& [port, value] : node.inputs) {
      if (port == "weight" || port == "bias" || IsSizePort(port)) continue;
      if (!last_.contains(value)) {
        const int twin = AddTwin(value);
        Transpose(value, twin, /*to_last=*/true, node.label);
        last_[value] = twin;
      }
      value = last_.at(value);
    }
    bool has_channels = true;
    if (how == ChannelsLast::kPreferred || how == ChannelsLast::kByAttribute) {
      SetChannelsLast(node.op);
    } else if (how == ChannelsLast::kByFunction) {
      definition.rewrites.put_channels_last(node.op, rank);
    } else if (how == ChannelsLast::kElementwise) {
      for (auto& weight : node.weights) weight.value = WithChannelsLast(weight.value, rank);
    } else if (how == ChannelsLast::kByDim) {
      const int dim = AxisAt(definition.axes.dim(node.op), rank);
      SetDim(ChannelMove(rank, /*to_last=*/false)[dim], node.op);
      has_channels = Rank(node.y()) == rank || (dim != 1 && rank > 3);
    }
    node.notes.emplace_back("channels-last");
    if (!has_channels) return Keep(std::move(node));
    KeepWithChannelsLast(std::move(node));
  }

  Graph& graph_;
  // For a channels-first value, the one that holds it with its channels last.
  absl::flat_hash_map<int, int> last_;
  // Those of them that were made in that form.
  absl::flat_hash_set<int> arrive_;
};

}  // namespace

void PutChannelsLast(Graph& graph) {
  // A lone convolution is faster transposing its own tiles, while they are in cache.
  const auto takes_part = [](const Node& node) {
    const OpDefinition& definition = DefinitionOf(node.op);
    return definition.rewrites.channels_last == ChannelsLast::kPreferred ||
           definition.axes.permutation != nullptr;
  };
  if (std::ranges::count_if(graph.nodes, takes_part) > 1) ChannelMover(graph).Run();
}

}  // namespace kiln
