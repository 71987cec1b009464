#include <cmath>
#include <string_view>
#include <vector>

#include "core/graph/attributes.h"
#include "core/graph/axes.h"
#include "core/passes/folding.h"
#include "core/passes/passes.h"
#include "core/tensor/convert.h"

namespace kiln {
namespace {

// A variance that the op would refuse gives a scale that is not finite.
std::vector<ChannelAffine> AffinesOfNorm(const Named<Weight>& weights, float epsilon) {
  NamedTensors tensors;
  for (const auto& [name, weight] : weights)
    tensors.Add(name, Convert(weight.make(), DType::kFp32));
  std::vector<ChannelAffine> affines(tensors.at("running_var").elements());
  for (size_t channel = 0; channel < affines.size(); ++channel) {
    const auto read = [&](std::string_view name, double otherwise = 0) -> double {
      return tensors.contains(name) ? tensors.at(name).values<float>()[channel] : otherwise;
    };
    const double scale = read("gamma", 1) / std::sqrt(read("running_var") + epsilon);
    affines[channel] = {scale, read("beta") - read("running_mean") * scale};
  }
  return affines;
}

}  // namespace

void FoldBatchNorms(Graph& graph) {
  Usage usage(graph);
  for (Node& norm : graph.nodes) {
    if (FamilyOf(norm) != Family::kBatchNorm) continue;
    Node* layer = OpenLayer(graph, usage, norm.x());
    const int axis = IsChannelsLast(norm.op) ? graph.values[norm.x()].rank() - 1 : 1;
    if (layer == nullptr || OutputChannelAxis(graph, *layer) != axis) continue;
    const float epsilon =
        norm.op.batch_norm().has_epsilon() ? norm.op.batch_norm().epsilon() : 1e-5F;
    const auto make = [weights = norm.weights, epsilon] { return AffinesOfNorm(weights, epsilon); };
    Fold(*layer, norm, make, "batch_norm folded", usage);
  }
}

}  // namespace kiln
