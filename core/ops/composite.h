// An op that is made of others. A graph writes it out as its parts, so that the passes see them.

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

// One of the whole op's weights or, if `parts` is above 1, one of that many equal parts of it along
// its first axis.
struct PartWeight {
  size_t layer;
  std::string name;
  int index = 0;
  int parts = 1;
};

// The node to write out. Each int stands for one of the graph's values.
struct Whole {
  const v1::Op& op;
  const Named<int>& inputs;
  // The weights of each layer. An op that is no stack has one layer.
  std::span<const NamedSpecs> layers;
  // Checks a part, adds it to the graph under `name`, and returns its first output.
  absl::FunctionRef<absl::StatusOr<int>(const std::string& name, const v1::Op& op,
                                        const Named<int>& inputs, const Named<PartWeight>& weights)>
      add;
};

struct Composite {
  // Adds the parts, and returns the value of y.
  absl::StatusOr<int> (*expand)(const Whole& whole) = nullptr;

  // The rest are for a stack: an op whose weights lie under "layers.0", "layers.1" and so on. It
  // has no kernel, and runs only expanded.
  //
  // The weights of a layer. `holds` says whether the first one has tensors under a name.
  absl::StatusOr<std::span<const Port>> (*layer_ports)(
      const v1::Op& op, absl::FunctionRef<bool(std::string_view)> holds) = nullptr;
  // The attribute `n_layers`, if it is given.
  std::optional<int64_t> (*layer_count)(const v1::Op& op) = nullptr;

  bool is_stack() const { return layer_ports != nullptr; }
};

// What Execute answers for a stack.
inline constexpr std::string_view kOnlyInManifests =
    "it runs only as a node of a manifest; write one for the model, and call Infer";

}  // namespace kiln
