// Puts a graph's failure in terms of the caller's inputs. A node's own error speaks of values that
// the caller has never seen.

#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "core/graph/graph.h"

namespace kiln {

// A bound that one of the graph's tables puts on an input.
struct IndexLimit {
  // Fails if `tensor`, which is the input, passes the bound.
  absl::Status Check(const Tensor& tensor) const;

  std::string_view input;
  // If set, this axis of the input may have at most `count` positions. Otherwise the input holds
  // ids, which must be less than `count`.
  std::optional<int> axis;
  int64_t count;
};

// The result borrows the inputs' names from the graph's manifest.
std::vector<IndexLimit> FindIndexLimits(const Graph& graph);

// `status`, with the names and shapes of the request's inputs after its message.
absl::Status WithInputs(const absl::Status& status, const NamedSpecs& inputs);

}  // namespace kiln
