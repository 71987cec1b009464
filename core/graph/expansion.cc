#include "core/graph/expansion.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/graph/lazy_weights.h"
#include "core/ops/registry.h"

namespace kiln {

absl::StatusOr<Wires> Expand(const Node& node, std::span<const Named<Weight>> layers, AddNode add) {
  std::vector<NamedSpecs> specs(layers.size());
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    for (const auto& [name, weight] : layers[layer]) specs[layer].Add(name, weight.spec);
  }
  const auto add_part = [&](const std::string& name, const v1::Op& op, const Wires& inputs,
                            const Named<PartWeight>& weights) -> absl::StatusOr<int> {
    Node part{.op = op, .inputs = inputs, .label = absl::StrCat(node.label, " ", name)};
    for (const auto& [port, wanted] : weights) {
      const Weight& weight = layers[wanted.layer].at(wanted.name);
      part.weights.Add(port, wanted.parts == 1 ? weight : Part(weight, wanted.index, wanted.parts));
    }
    const absl::StatusOr<Wires> outputs = add(std::move(part));
    if (!outputs.ok()) return About(name, outputs.status());
    return (*outputs)[0].value;
  };
  ABSL_ASSIGN_OR_RETURN(
      const int y, DefinitionOf(node.op).composite.expand({node.op, node.inputs, specs, add_part}));
  return Wires{{"y", y}};
}

}  // namespace kiln
