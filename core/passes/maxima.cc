// SPLADE scores every word for every token, and keeps only each word's best score.

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/graph/axes.h"
#include "core/ops/attention/padding.h"
#include "core/ops/linear/largest.h"
#include "core/passes/passes.h"

namespace kiln {
namespace {

bool TakesLargestToken(const Graph& graph, const Node& node) {
  if (!node.op.has_max_dim() || node.inputs.size() < 2 || node.inputs.contains("mask_pool")) {
    return false;
  }
  const Value& x = graph.values[node.x()];
  return x.dtype == DType::kFp32 && x.rank() == 3 && Describe(graph, node).dim() == 1;
}

}  // namespace

void FuseMaxima(Graph& graph) {
  const Usage usage(graph);
  for (Node& node : graph.nodes) {
    if (!TakesLargestToken(graph, node)) continue;
    Node* layer = usage.SoleSource(node.x());
    Node* unpacking = layer != nullptr && layer->internal == &kUnpackTokens ? layer : nullptr;
    if (unpacking != nullptr) layer = usage.SoleSource(unpacking->x());
    if (layer == nullptr || !layer->op.has_linear() || layer->outer != nullptr ||
        layer->inputs.size() > 1) {
      continue;
    }
    // The layer's input is unpacked instead of its output.
    (unpacking == nullptr ? node : *unpacking).inputs.at("x") = layer->x();
    graph.values[node.x()].sizes.back() = graph.values[layer->x()].sizes.back();
    node.op = std::move(layer->op);
    node.weights = std::move(layer->weights);
    node.label = absl::StrCat(layer->label, ", ", node.label);
    node.notes = std::move(layer->notes);
    node.notes.emplace_back("max_dim fused");
    node.outer =
        graph.values[node.y()].rank() == 3 ? &kLargestOverTokens : &kLargestOverTokensSqueezed;
    Usage::Remove(*layer);
  }
}

}  // namespace kiln
