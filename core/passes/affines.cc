#include <cstdint>

#include "absl/strings/str_cat.h"
#include "core/graph/axes.h"
#include "core/ops/registry.h"
#include "core/passes/folding.h"
#include "core/passes/passes.h"
#include "core/tensor/convert.h"

namespace kiln {

void FoldAffines(Graph& graph) {
  Usage usage(graph);
  for (Node& node : graph.nodes) {
    const OpNode rules = Describe(graph, node);
    if (rules.rewrites.is_affine == nullptr) continue;
    Node* layer = OpenLayer(graph, usage, node.x());
    if (layer == nullptr) continue;
    const int axis = OutputChannelAxis(graph, *layer);
    if (!rules.rewrites.is_affine(rules, axis)) continue;
    const auto make = [node, affines = rules.rewrites.affines, channels = rules.x()[axis]] {
      NamedTensors weights;
      for (const auto& [name, weight] : node.weights)
        weights.Add(name, Convert(weight.make(), DType::kFp32));
      return affines(node.op, weights, channels);
    };
    Fold(*layer, node, make, absl::StrCat(OpName(node.op), " folded"), usage);
  }
}

}  // namespace kiln
