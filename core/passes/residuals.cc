#include <utility>

#include "core/graph/attributes.h"
#include "core/ops/registry.h"
#include "core/passes/folding.h"
#include "core/passes/passes.h"

namespace kiln {

void FuseResiduals(Graph& graph) {
  Usage usage(graph);
  for (Node& sum : graph.nodes) {
    if (!DefinitionOf(sum.op).rewrites.adds || !sum.inputs.contains("other")) continue;
    const int x = sum.x();
    const int other = sum.inputs.at("other");
    // Sizes that may differ may broadcast, which a residual does not.
    if (graph.values[x] != graph.values[other]) continue;
    for (const auto& [result, residual] : {std::pair(x, other), std::pair(other, x)}) {
      Node* layer = OpenLayer(graph, usage, result);
      if (layer == nullptr || FusionOf(layer->op).residual()) continue;
      MutableFusion(layer->op).set_residual(true);
      layer->inputs.Add("residual", residual);
      usage.Absorb(*layer, sum, "residual fused");
      break;
    }
  }
}

}  // namespace kiln
