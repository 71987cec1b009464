// A classifier reads one position of its encoder's output. Selecting that position earlier spares
// the others all the work that follows the last attention's keys and values.

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/graph/axes.h"
#include "core/ops/attention/heads.h"
#include "core/passes/passes.h"
#include "core/passes/per_token.h"
#include "kiln/v1/op.pb.h"

namespace kiln {
namespace {

// Whether the node copies one position of each sequence of x [batch, length, ...], or none of an
// empty one. `last_dim` does not: it gives zeros for a sequence that is all padding.
bool SelectsPosition(const Graph& graph, const Node& node) {
  if (!node.op.has_slice() && !node.op.has_first_dim()) return false;
  const OpNode rules = Describe(graph, node);
  if (rules.x().size() < 3 || rules.dim() != 1 || rules.x()[1] == 1) return false;
  return node.op.has_first_dim() || TakesFirst(rules, 1) || node.op.slice().start() == -1 ||
         rules.y()[1] == 1;
}

// Whether a node that computes only the selected position needs only that position of this input.
bool FollowsSelection(const Node& node, std::string_view port) {
  return !node.op.has_attention() || port == "query" || port == "mask_attn";
}

class SelectionMover {
 public:
  explicit SelectionMover(Graph& graph) : graph_(graph) {}

  void Run() {
    FindRegions();
    std::vector<Node> nodes = std::exchange(graph_.nodes, {});
    // By selection. Nothing else reads these nodes, so they can wait for its masks to be made.
    absl::flat_hash_map<int, std::vector<Node>> waiting;
    for (int index = 0; Node& node : nodes) {
      const int selection = selections_[index];
      if (selection != kWhole && worthwhile_[selection]) {
        waiting[selection].push_back(std::move(node));
      } else if (worthwhile_[index]) {
        SelectBefore(std::move(waiting[index]), std::move(node));
      } else {
        graph_.nodes.push_back(std::move(node));
      }
      ++index;
    }
  }

 private:
  // In place of the index of a selection: every position is needed.
  static constexpr int kWhole = -1;

  // By value, whether a node makes it from a weight that another node has too.
  std::vector<bool> MadeFromSharedWeights() const {
    absl::flat_hash_map<std::string_view, int> holders;
    for (const Node& node : graph_.nodes) {
      if (const Weight* weight = node.weights.Find("weight")) ++holders[weight->key];
    }
    std::vector<bool> shared(graph_.values.size());
    for (const Node& node : graph_.nodes) {
      const Weight* weight = node.weights.Find("weight");
      shared[node.y()] = weight != nullptr && holders[weight->key] > 1;
    }
    return shared;
  }

  bool CanSelectQueries(const Node& attention, const Node& selection) const {
    // The query that is left counts as the first.
    if (attention.inputs.contains("attn_bias") || (dense::UsesPositions(attention.op.attention()) &&
                                                   !TakesFirst(Describe(graph_, selection), 1))) {
      return false;
    }
    // Other layers would hold shared projections merged, and this one apart: two copies.
    return attention.inputs.contains("key") && !attention.inputs.contains("lengths") &&
           std::ranges::none_of(attention.inputs, [&](auto& in) { return shared_[in.value]; });
  }

  bool CanSelectBefore(const Node& node, const Node& selection) const {
    if (node.op.has_attention() ? !CanSelectQueries(node, selection)
                                : !TreatsPositionsAlone(graph_, node)) {
      return false;
    }
    return std::ranges::all_of(node.inputs, [&](const auto& input) {
      return !FollowsSelection(node, input.name) ||
             (HaveSamePositions(graph_, input.value, node.y()) &&
              (selection.op.has_slice() || IsFloat(graph_.values[input.value].dtype)));
    });
  }

  void FindRegions() {
    shared_ = MadeFromSharedWeights();
    selections_.assign(graph_.nodes.size(), kWhole);
    worthwhile_.assign(graph_.nodes.size(), false);
    // By value, the one selection that all its readers so far serve.
    std::vector<std::optional<int>> needs(graph_.values.size());
    const auto need = [&](int value, int selection) {
      needs[value] = needs[value].value_or(selection) == selection ? selection : kWhole;
    };
    for (const auto& output : graph_.outputs) need(output.value, kWhole);
    for (int index = std::ssize(graph_.nodes); index-- > 0;) {
      const Node& node = graph_.nodes[index];
      const int selection = needs[node.y()].value_or(kWhole);
      if (selection != kWhole && CanSelectBefore(node, graph_.nodes[selection])) {
        selections_[index] = selection;
        if (Describe(graph_, node).rewrites.per_token == PerToken::kCostly) {
          worthwhile_[selection] = true;
        }
        for (const auto& [port, value] : node.inputs) {
          need(value, FollowsSelection(node, port) ? selection : kWhole);
        }
      } else {
        const bool selects = SelectsPosition(graph_, node);
        for (const auto& [port, value] : node.inputs) {
          need(value, selects && port == "x" ? index : kWhole);
        }
      }
    }
  }

  // Adds the nodes of `region`, which lead to `selection`, with the selection on what they read.
  void SelectBefore(std::vector<Node> region, Node selection) {
    const Value result = graph_.values[selection.y()];
    const bool keeps_axis = result.rank() == graph_.values[selection.x()].rank();
    if (!keeps_axis) selection.op.mutable_first_dim()->set_keep_dim(true);
    // For a value, the one that has its selected position.
    absl::flat_hash_map<int, int> selected;
    const auto add_selected = [&](int value) {
      Value narrow = graph_.values[value];
      narrow.sizes[1] = keeps_axis ? result.sizes[1] : 1;
      return selected[value] = graph_.AddValue(std::move(narrow));
    };
    for (Node& node : region) {
      for (auto& [port, value] : node.inputs) {
        if (!FollowsSelection(node, port)) continue;
        if (!selected.contains(value)) {
          Node& early = graph_.nodes.emplace_back(selection);
          early.inputs.at("x") = value;
          early.outputs[0].value = add_selected(value);
        }
        value = selected.at(value);
      }
      const bool ends = keeps_axis && node.y() == selection.x();
      node.outputs[0].value = ends ? selection.y() : add_selected(node.y());
      node.notes.emplace_back("one position");
      graph_.nodes.push_back(std::move(node));
    }
    if (keeps_axis) return;
    selection.op.mutable_squeeze()->set_dim(1);
    selection.inputs = {{"x", selected.at(selection.x())}};
    graph_.nodes.push_back(std::move(selection));
  }

  Graph& graph_;
  std::vector<bool> shared_;
  // By node: the selection that can move before it, or kWhole.
  std::vector<int> selections_;
  // By node: whether it is a selection that can move before some costly node.
  std::vector<bool> worthwhile_;
};

}  // namespace

void SelectPositionsEarly(Graph& graph) { SelectionMover(graph).Run(); }

}  // namespace kiln
