#include <cstdint>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/graph/attributes.h"
#include "core/ops/registry.h"
#include "core/passes/folding.h"
#include "core/passes/passes.h"
#include "core/tensor/convert.h"

namespace kiln {
namespace {

// Whether a weight of this shape has one number, or one for each index of `axis`, and so leaves the
// shape of `x` as it is.
bool VariesOnlyAlong(const Shape& shape, const Value& x, int axis) {
  const int skipped = x.rank() - static_cast<int>(shape.size());
  if (skipped < 0) return false;
  for (int i = skipped; i < x.rank(); ++i) {
    if (shape[i - skipped] != 1 && (i != axis || shape[i - skipped] != x.sizes[i])) return false;
  }
  return true;
}

ChannelAffine AffineOfConstant(const v1::Op& op, double constant) {
  if (op.has_add()) return {1, constant};
  if (op.has_mul()) return {constant, 0};
  if (op.has_div()) return {1 / constant, 0};
  return op.sub().reverse() ? ChannelAffine{-1, constant} : ChannelAffine{1, -constant};
}

std::vector<ChannelAffine> AffinesOfArithmetic(const Node& node, int64_t channels) {
  std::optional<Tensor> constants;
  if (!node.weights.empty()) constants = Convert(node.weights[0].value.make(), DType::kFp32);
  std::vector<ChannelAffine> affines(channels);
  for (int64_t channel = 0; channel < channels; ++channel) {
    affines[channel] = AffineOfConstant(
        node.op, constants ? constants->values<float>()[channel % constants->elements()]
                           : ArithmeticOf(node.op)->scalar());
  }
  return affines;
}

}  // namespace

void FoldConstants(Graph& graph) {
  Usage usage(graph);
  for (Node& node : graph.nodes) {
    if (ArithmeticOf(node.op) == nullptr || node.inputs.size() > 1 || node.op.div().reverse()) {
      continue;
    }
    Node* layer = OpenLayer(graph, usage, node.x());
    if (layer == nullptr) continue;
    const Value& x = graph.values[node.x()];
    const int axis = OutputChannelAxis(graph, *layer);
    if (!node.weights.empty() && !VariesOnlyAlong(node.weights[0].value.spec.shape, x, axis)) {
      continue;
    }
    const auto make = [node, channels = x.sizes[axis]] {
      return AffinesOfArithmetic(node, channels);
    };
    Fold(*layer, node, make, absl::StrCat(OpName(node.op), " folded"), usage);
  }
}

}  // namespace kiln
