#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/graph/attributes.h"
#include "core/graph/lazy_weights.h"
#include "core/ops/registry.h"
#include "core/passes/passes.h"

namespace kiln {
namespace {

using Projections = std::array<Node*, 3>;

int OutputAxisOfWeight(const Node& layer) {
  return DefinitionOf(layer.op).rewrites.weight_outputs(layer.op).axis;
}

bool AreAlike(const Projections& layers) {
  return std::ranges::all_of(layers, [&](const Node* layer) {
    if (layer == nullptr || !layer->op.has_linear() || layer->inputs.size() > 1) return false;
    const Node& first = *layers[0];
    return layer->x() == first.x() &&
           layer->weights.at("weight").spec.shape == first.weights.at("weight").spec.shape &&
           OutputAxisOfWeight(*layer) == OutputAxisOfWeight(first) &&
           FusionOf(layer->op).SerializeAsString() == FusionOf(first.op).SerializeAsString();
  });
}

// Makes the first do the work of all three.
void MergeLayers(const Projections& layers, Graph& graph) {
  Node& merged = *layers[0];
  int64_t& width = graph.values[merged.y()].sizes.back();
  std::vector<Weight> weights;
  std::vector<Weight> biases;
  bool biased = false;
  for (const Node* layer : layers) {
    const Weight* bias = layer->weights.Find("bias");
    weights.push_back(layer->weights.at("weight"));
    biases.push_back(bias == nullptr ? Zeros(width) : *bias);
    biased = biased || bias != nullptr;
  }
  merged.weights = {{"weight", Joined(weights, OutputAxisOfWeight(merged))}};
  if (biased) merged.weights.Add("bias", Joined(biases, 0));
  AllowBias(merged.op);
  width *= 3;
  absl::StrAppend(&merged.label, ", ", layers[1]->label, ", ", layers[2]->label);
  merged.notes.emplace_back("query, key and value merged");
  Usage::Remove(*layers[1]);
  Usage::Remove(*layers[2]);
}

}  // namespace

void MergeProjections(Graph& graph) {
  const Usage usage(graph);
  for (Node& node : graph.nodes) {
    if (!node.op.has_attention() || !node.inputs.contains("key") ||
        !node.inputs.contains("value")) {
      continue;
    }
    const Projections layers = {usage.SoleSource(node.inputs.at("query")),
                                usage.SoleSource(node.inputs.at("key")),
                                usage.SoleSource(node.inputs.at("value"))};
    if (!AreAlike(layers)) continue;
    MergeLayers(layers, graph);
    Wires inputs;
    for (const auto& [port, value] : node.inputs) {
      if (port != "key" && port != "value") inputs.Add(port, value);
    }
    node.inputs = std::move(inputs);
  }
}

}  // namespace kiln
