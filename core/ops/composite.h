// An op that is made of other ops. A graph expands it into those parts, so that the passes can
// rewrite them.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/tensor/named.h"

namespace kiln {
namespace v1 {
class Op;
}

struct Port;

// One of the composite op's weights. If `parts` is above 1, the weight is split into that many
// equal slices along its first axis, and this is slice `index`.
struct PartWeight {
  size_t layer;
  std::string name;
  int index = 0;
  int parts = 1;
};

// The composite node to expand. Each int is the index of one of the graph's values.
struct Whole {
  const v1::Op& op;
  const Named<int>& inputs;
  // The weights of each layer. An op that is not a stack (see Composite) has one layer.
  std::span<const NamedSpecs> layers;
  // Checks a part, adds it to the graph under `name`, and returns its first output.
  absl::FunctionRef<absl::StatusOr<int>(const std::string& name, const v1::Op& op,
                                        const Named<int>& inputs, const Named<PartWeight>& weights)>
      add;
};

struct Composite {
  // Adds the parts, and returns the value of y.
  absl::StatusOr<int> (*expand)(const Whole& whole) = nullptr;

  // The remaining members are for a stack: an op whose weights are under "layers.0", "layers.1" and
  // so on. A stack has no kernel, and runs only after it has been expanded.
  //
  // The weight ports of one layer. `holds(name)` says whether the first layer has tensors under
  // `name`.
  absl::StatusOr<std::span<const Port>> (*layer_ports)(
      const v1::Op& op, absl::FunctionRef<bool(std::string_view)> holds) = nullptr;
  // The attribute `n_layers`, if it is given.
  std::optional<int64_t> (*layer_count)(const v1::Op& op) = nullptr;

  bool is_stack() const { return layer_ports != nullptr; }
};

// The error message when Execute is called with a stack.
inline constexpr std::string_view kOnlyInManifests =
    "it runs only as a node of a manifest; write one for the model, and call Infer";

}  // namespace kiln
