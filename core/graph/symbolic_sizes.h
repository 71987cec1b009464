// Works out which of the sizes that only a request will tell must be equal.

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

  // Puts a symbol in place of each kUnknownSize in the outputs of `node`, which its op has
  // inferred. A size that no rule explains gets a new one.
  void Name(const Node& node);

 private:
  // floor((symbol + offset) / divisor), which is what any chain of convolutions makes of a size.
  using Quotient = std::tuple<int64_t, int64_t, int64_t>;

  std::optional<int64_t> Explain(const OpNode& node, size_t output, int axis);
  std::optional<int64_t> Strided(int64_t size, Striding striding);

  Graph& graph_;
  absl::flat_hash_map<Quotient, int64_t> symbols_;
  absl::flat_hash_map<int64_t, Quotient> quotients_;
};

}  // namespace kiln
