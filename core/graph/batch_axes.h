// Whether, and how, several requests to a graph can run as one.

#pragma once

#include <optional>
#include <vector>

namespace kiln {

namespace v1 {
class Manifest;
}
struct Graph;
struct Warning;

// Join the requests' inputs along their `batch` axes, and cut the outputs along theirs: each part
// is what its request would have got alone, but for rounding. If an input was extended, that
// holds only of a run that leaves Context::padding_counts unset.
struct Batching {
  struct Axes {
    int batch = 0;
    // The axis along which requests may differ, if the graph masks its padding and this tensor has
    // that axis. Extend an input at its end, and cut an output back to the request's own size.
    std::optional<int> length = std::nullopt;
    // For an input that is a mask [batch, length]: what marks padding, 0 or 1. Extend it with that,
    // and any other input with zeros.
    //
    // A request may be extended only if every one of its sequences begins with a token, that is,
    // with an element whose truth differs from this. A query with no key to see spreads its
    // attention over all of them, and so would notice.
    std::optional<int> padding = std::nullopt;
  };

  // In the manifest's order.
  std::vector<Axes> inputs;
  std::vector<Axes> outputs;
};

// Nothing unless every input has an axis named "batch" that each node keeps apart, all the way to
// every output. If only some of that holds, a warning says what does not. `graph` is as
// BuildGraph() made it from `manifest`.
std::optional<Batching> FindBatching(const v1::Manifest& manifest, const Graph& graph,
                                     std::vector<Warning>& warnings);

}  // namespace kiln
