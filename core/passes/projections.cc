// Linear layers that read the same value run faster as one.

#include <algorithm>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/graph/attributes.h"
#include "core/graph/lazy_weights.h"
#include "core/ops/registry.h"
#include "core/passes/passes.h"
#include "core/passes/patterns.h"

namespace kiln {
namespace {

int OutputAxisOfWeight(const Node& layer) {
  return DefinitionOf(layer.op).rewrites.weight_outputs(layer.op).axis;
}

// Whether they are linear layers that differ only in their weights and their numbers of outputs.
bool AreAlike(std::span<Node* const> layers) {
  return std::ranges::all_of(layers, [&](const Node* layer) {
    if (layer == nullptr || !layer->op.has_linear() || layer->inputs.size() > 1) return false;
    const Node& first = *layers[0];
    const int inputs = 1 - OutputAxisOfWeight(first);
    return layer->x() == first.x() && OutputAxisOfWeight(*layer) == OutputAxisOfWeight(first) &&
           layer->weights.at("weight").spec.shape[inputs] ==
               first.weights.at("weight").spec.shape[inputs] &&
           FusionOf(layer->op).SerializeAsString() == FusionOf(first.op).SerializeAsString();
  });
}

// Makes the first do the work of them all.
void MergeLayers(std::span<Node* const> layers, std::string note, Graph& graph) {
  Node& merged = *layers[0];
  std::vector<Weight> weights;
  std::vector<Weight> biases;
  bool biased = false;
  int64_t all_outputs = 0;
  for (const Node* layer : layers) {
    const int64_t outputs = graph.values[layer->y()].sizes.back();
    const Weight* bias = layer->weights.Find("bias");
    weights.push_back(layer->weights.at("weight"));
    biases.push_back(bias == nullptr ? Zeros(outputs) : *bias);
    biased = biased || bias != nullptr;
    all_outputs += outputs;
  }
  merged.weights = {{"weight", Joined(weights, OutputAxisOfWeight(merged))}};
  if (biased) merged.weights.Add("bias", Joined(biases, 0));
  AllowBias(merged.op);
  graph.values[merged.y()].sizes.back() = all_outputs;
  merged.notes.push_back(std::move(note));
  for (Node* layer : layers.subspan(1)) {
    absl::StrAppend(&merged.label, ", ", layer->label);
    Usage::Remove(*layer);
  }
}

// Whether `node` takes the half of its last axis that has this index.
bool TakesHalf(const Graph& graph, const Node* node, int64_t half) {
  if (node == nullptr || !node->op.has_slice()) return false;
  const v1::Slice& slice = node->op.slice();
  const Shape& sizes = graph.values[node->x()].sizes;
  const int64_t width = graph.values[node->y()].sizes.back();
  const int64_t start = slice.start() + (slice.start() < 0 ? sizes.back() : 0);
  return AxisAt(slice.dim(), sizes.size()) == std::ssize(sizes) - 1 && width > 0 &&
         sizes.back() == 2 * width && start == half * width && !slice.has_start_at() &&
         !slice.has_end_at() && (!slice.has_step() || slice.step() == 1);
}

// Makes a `gate` of `product`, if it multiplies the activation of one linear layer by another, or
// of one half of a value by the other half. `gating` and `gated` are its operands.
bool RaiseGate(Graph& graph, const Usage& usage, Node& product, int gating, int gated) {
  Node* activation = usage.SoleSource(gating);
  const auto read =
      activation == nullptr ? nullptr : DefinitionOf(activation->op).rewrites.activation;
  if (read == nullptr || graph.values[gating] != graph.values[gated] ||
      graph.values[gated].dtype != DType::kFp32) {
    return false;
  }
  Node* const halves[] = {usage.SoleSource(activation->x()), usage.SoleSource(gated)};
  int x = activation->x();
  if (AreAlike(halves)) {
    MergeLayers(halves, "gate merged", graph);
  } else if (TakesHalf(graph, halves[0], 0) && TakesHalf(graph, halves[1], 1) &&
             halves[0]->x() == halves[1]->x()) {
    x = halves[0]->x();
    for (Node* half : halves) Usage::Remove(*half);
  } else {
    return false;
  }
  *product.op.mutable_gate()->mutable_activation() = read(activation->op);
  product.inputs = {{"x", x}};
  product.label = absl::StrCat(activation->label, ", ", product.label);
  product.notes.emplace_back("raised");
  Usage::Remove(*activation);
  return true;
}

}  // namespace

void MergeGates(Graph& graph) {
  const Usage usage(graph);
  for (Node& node : graph.nodes) {
    const auto operands = Operands(&node, v1::Op::kMul);
    if (operands && !RaiseGate(graph, usage, node, (*operands)[0], (*operands)[1])) {
      RaiseGate(graph, usage, node, (*operands)[1], (*operands)[0]);
    }
  }
}

void MergeProjections(Graph& graph) {
  const Usage usage(graph);
  for (Node& node : graph.nodes) {
    if (!node.op.has_attention() || !node.inputs.contains("key") ||
        !node.inputs.contains("value")) {
      continue;
    }
    Node* const layers[] = {usage.SoleSource(node.inputs.at("query")),
                            usage.SoleSource(node.inputs.at("key")),
                            usage.SoleSource(node.inputs.at("value"))};
    if (!AreAlike(layers)) continue;
    MergeLayers(layers, "query, key and value merged", graph);
    Wires inputs;
    for (const auto& [port, value] : node.inputs) {
      if (port != "key" && port != "value") inputs.Add(port, value);
    }
    node.inputs = std::move(inputs);
  }
}

}  // namespace kiln
