#include <optional>

#include "absl/strings/str_cat.h"
#include "core/graph/attributes.h"
#include "core/ops/registry.h"
#include "core/passes/folding.h"
#include "core/passes/passes.h"

namespace kiln {
namespace {

std::optional<v1::Activation> ActivationOf(const v1::Op& op) {
  const auto read = DefinitionOf(op).rewrites.activation;
  return read == nullptr ? std::nullopt : std::optional(read(op));
}

void FuseAfter(Graph& graph) {
  Usage usage(graph);
  for (Node& node : graph.nodes) {
    const std::optional<v1::Activation> activation = ActivationOf(node.op);
    Node* layer = activation ? OpenLayer(graph, usage, node.x()) : nullptr;
    if (layer == nullptr) continue;
    *MutableFusion(layer->op).mutable_after() = *activation;
    usage.Absorb(*layer, node, absl::StrCat(OpName(node.op), " fused"));
  }
}

void FuseBefore(Graph& graph) {
  const Usage usage(graph);
  for (Node& layer : graph.nodes) {
    if (!IsLayer(layer.op) || graph.values[layer.x()].dtype != DType::kFp32 ||
        FusionOf(layer.op).before().kind() != v1::Activation::KIND_UNSPECIFIED) {
      continue;
    }
    Node* source = usage.SoleSource(layer.x());
    const auto activation = source == nullptr ? std::nullopt : ActivationOf(source->op);
    if (!activation) continue;
    *MutableFusion(layer.op).mutable_before() = *activation;
    layer.inputs.at("x") = source->x();
    layer.label = absl::StrCat(source->label, ", ", layer.label);
    layer.notes.push_back(absl::StrCat(OpName(source->op), " fused before"));
    Usage::Remove(*source);
  }
}

}  // namespace

void FuseActivations(Graph& graph) {
  // After is the cheaper: the layer has the result in the cache.
  FuseAfter(graph);
  FuseBefore(graph);
}

}  // namespace kiln
