// The tensors that a norm takes and returns, and the checks on them.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "core/ops/norm/attributes.h"
#include "core/ops/op.h"

namespace kiln::norm {

Ports PortsOf(const Attributes& norm);

// A norm's `rules_hold`: the node reads only x and gives only y, as in inference.
inline bool OnlyNormalizes(const OpNode& node) {
  return node.inputs.size() == 1 && node.outputs.size() == 1;
}

// The `width` of a norm over the last axis.
inline std::optional<int64_t> GammaWidth(const OpNode& node) {
  const SizeList* gamma = node.weights.Find("gamma");
  return gamma == nullptr ? std::nullopt : std::optional(gamma->back());
}

// Checks the attributes, and that x has a type that norms take and at least `rank` axes.
absl::Status CheckInput(const Attributes& norm, const TensorSpec& x, int rank);

// The bytes that a kernel allocates: for each thread, and besides.
struct Scratch {
  size_t per_thread = 0;
  size_t shared = 0;
};

// How one of the norms sees an x that CheckInput() has accepted.
struct Layout {
  // The axis along which the weights lie.
  int channel_axis;
  // The shape of mean and variance.
  Shape statistics;
  // Asked only if x has elements, and all its sizes are known.
  Scratch (*scratch)(const Attributes& norm, const TensorSpec& x, int64_t channels);
};

// Checks the other tensors against x, and outlines the outputs.
absl::StatusOr<Outline> Infer(const Attributes& norm, const NamedSpecs& tensors,
                              const Layout& layout);

}  // namespace kiln::norm
