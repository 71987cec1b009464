// Removes the nodes that only repeat a value that the graph has already.

#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "core/graph/axes.h"
#include "core/graph/size_references.h"
#include "core/graph/symbolic_sizes.h"
#include "core/passes/passes.h"
#include "core/passes/rewriter.h"

namespace kiln {
namespace {

// Whether the node's reshaping can never fail, so that skipping it refuses no fewer inputs.
bool AlwaysRegroups(const Graph& graph, const Node& node) {
  const OpNode rules = Describe(graph, node);
  return rules.axes.regroups &&
         graph.algebra.Factors(rules.x()) == graph.algebra.Factors(rules.y());
}

std::optional<int> SkipIdleNode(Rewriter& rewriter, Node& node) {
  constexpr int kMostReshapes = 8;
  const Graph& graph = rewriter.graph();
  const OpNode rules = Describe(graph, node);
  if (!rules.rewrites.idle_if_alike) return std::nullopt;
  // Such a slice is as long as x only by running past its end, which it must go on refusing.
  const v1::Slice& slice = node.op.slice();
  if (slice.start() > 0 || (slice.has_start_at() && SizeLiteral(slice.start_at()) != 0)) {
    return std::nullopt;
  }
  int x = node.x();
  for (int skipped = 0; graph.values[x] != graph.values[node.y()]; ++skipped) {
    const Node* before = rewriter.Source(x);
    if (!rules.axes.regroups || skipped == kMostReshapes || before == nullptr ||
        !AlwaysRegroups(graph, *before)) {
      return std::nullopt;
    }
    x = before->x();
  }
  return x;
}

}  // namespace

void SimplifySizes(Graph& graph) {
  absl::flat_hash_map<int64_t, ValueAxis> of_inputs;
  for (const auto& input : graph.inputs) {
    for (int axis = 0; const int64_t size : graph.values[input.value].sizes) {
      of_inputs.try_emplace(size, ValueAxis{input.value, axis++});
    }
  }
  for (Node& node : graph.nodes) {
    RewriteSizeExpressions(node.op, [&](std::string_view text) {
      const auto value = SizeLiteral(text) ? std::nullopt : EvaluateSymbolically(graph, node, text);
      // To `reshape` and `expand`, a literal -1 is no size.
      const bool known = value && !value->is_symbol && value->value >= 0;
      return known ? absl::StrCat(value->value) : std::string(text);
    });
    MoveSizeReferences(graph, node, [&](ValueAxis source) {
      const auto found = of_inputs.find(graph.values[source.value].sizes[source.axis]);
      return found == of_inputs.end() ? source : found->second;
    });
  }
}

void RemoveIdleNodes(Graph& graph) { Rewriter::Run(graph, {}, SkipIdleNode); }

void MergeCommonNodes(Graph& graph) {
  const Usage usage(graph);
  // By value, the one to read in its place.
  std::vector<int> same(graph.values.size());
  std::iota(same.begin(), same.end(), 0);
  absl::flat_hash_map<std::string, const Node*> firsts;
  for (Node& node : graph.nodes) {
    std::string key = node.Key();
    for (auto& input : node.inputs) absl::StrAppend(&key, input.value = same[input.value], ",");
    const auto [first, is_first] = firsts.try_emplace(std::move(key), &node);
    if (is_first) continue;
    for (const auto& [name, value] : node.outputs) same[value] = first->second->outputs.at(name);
    Usage::Remove(node);
  }
  for (auto& output : graph.outputs) output.value = same[output.value];
}

}  // namespace kiln
