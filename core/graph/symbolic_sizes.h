// Works out which sizes must be equal, among those that are unknown until a request arrives.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "core/graph/graph.h"

namespace kiln {

// For one graph. Not thread-safe.
class SizeNamer {
 public:
  explicit SizeNamer(Graph& graph) : graph_(graph) {}

  // Replaces each kUnknownSize in the inferred outputs of `node` with a symbol. A size that no
  // AxisRule relates to an existing symbol gets a new symbol.
  void Name(const Node& node);

 private:
  // floor((symbol + offset) / divisor): the output size of any chain of convolutions has this form.
  using Quotient = std::tuple<int64_t, int64_t, int64_t>;

  std::optional<int64_t> Explain(const OpNode& node, size_t output, int axis);
  std::optional<int64_t> Strided(int64_t size, Striding striding);

  Graph& graph_;
  absl::flat_hash_map<Quotient, int64_t> symbols_;
  absl::flat_hash_map<int64_t, Quotient> quotients_;
};

}  // namespace kiln
