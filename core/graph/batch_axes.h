// Whether, and how, several requests to a graph can run as one.

#pragma once

#include <algorithm>
#include <optional>
#include <vector>

namespace kiln {

namespace v1 {
class Manifest;
}
struct Graph;
struct Warning;

// To batch requests, concatenate their inputs along the `batch` axes and split the outputs along
// the `batch` axes. Each request gets the result it would have got alone, apart from rounding. If
// an input was padded, this holds only if the run leaves Context::padding_counts unset.
struct Batching {
  struct Axes {
    int batch = 0;
    // The axis along which requests may differ in size. Set only if the graph masks padding and
    // this tensor has that axis. Pad an input at its end, and trim an output to the request's own
    // size.
    std::optional<int> length = std::nullopt;
    // For an input that is a mask [batch, length]: the value that marks padding, 0 or 1. Pad the
    // mask with that value, and any other input with zeros.
    //
    // A request may be padded only if none of its sequences begins with padding. Otherwise a query
    // might see no key, and would spread its attention over all keys, including the added ones.
    std::optional<int> padding = std::nullopt;
  };

  // Whether requests of different lengths can run together.
  bool pads() const {
    return std::ranges::all_of(inputs, [](const Axes& axes) { return axes.length.has_value(); });
  }

  // In the manifest's order.
  std::vector<Axes> inputs;
  std::vector<Axes> outputs;
};

// Returns nullopt unless every input has an axis named "batch" and no node mixes that axis on the
// way to any output. If that holds only in part, a warning says what prevents batching. `graph`
// must come from `manifest`, and no pass but RaisePrimitives() may have changed it.
std::optional<Batching> FindBatching(const v1::Manifest& manifest, const Graph& graph,
                                     std::vector<Warning>& warnings);

}  // namespace kiln
