#include "core/graph/blame.h"

#include <algorithm>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/errors/quote.h"
#include "core/graph/axes.h"
#include "core/tensor/convert.h"

namespace kiln {
namespace {

// A limit on the first axis of an input that has the size `symbol`.
std::optional<IndexLimit> LimitOnLength(const Graph& graph, int64_t symbol, int64_t count) {
  for (const auto& [name, value] : graph.inputs) {
    const Shape& sizes = graph.values[value].sizes;
    const auto* found = std::ranges::find(sizes, symbol);
    if (found != sizes.end()) return IndexLimit{name, found - sizes.begin(), count};
  }
  return std::nullopt;
}

}  // namespace

absl::Status IndexLimit::Check(const Tensor& tensor) const {
  if (axis) {
    if (tensor.shape()[*axis] <= count) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat(
        "input ", Quoted(input), " is too long: it is ", FormatShape(tensor.shape()), ", with ",
        tensor.shape()[*axis], " positions, but the model takes at most ", count));
  }
  const size_t element = ElementSize(tensor.dtype());
  for (int64_t i = 0, end = tensor.elements(); i < end; ++i) {
    const double id = LoadElement(tensor.dtype(), &tensor.bytes()[i * element]);
    if (id >= 0 && id < count) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "input ", Quoted(input), " has the id ", absl::StrFormat("%.0f", id), " at ",
        FormatShape(IndexOf(i, tensor.shape())), ", but the model has only ids 0 to ", count - 1));
  }
  return absl::OkStatus();
}

std::vector<IndexLimit> FindIndexLimits(const Graph& graph) {
  std::vector<IndexLimit> limits;
  // For each value that numbers tokens, the first token's number.
  absl::flat_hash_map<int, int64_t> first_indices;
  for (const Node& node : graph.nodes) {
    const OpNode rules = Describe(graph, node);
    if (rules.axes.first_index != nullptr)
      first_indices[node.y()] = rules.axes.first_index(node.op);
    if (rules.axes.index_limit == nullptr) continue;
    const std::optional<int64_t> rows = rules.axes.index_limit(rules);
    if (!rows) continue;
    if (node.x() < graph.inputs.size()) {
      limits.push_back({graph.inputs[node.x()].name, std::nullopt, *rows});
    } else if (const auto first = first_indices.find(node.x()); first != first_indices.end()) {
      const auto limit = LimitOnLength(graph, rules.x()[1], *rows - first->second);
      if (limit) limits.push_back(*limit);
    }
  }
  // Ids first, since a long input may be mostly padding, which takes no position.
  std::ranges::stable_partition(limits, [](const IndexLimit& limit) { return !limit.axis; });
  return limits;
}

absl::Status WithInputs(const absl::Status& status, const NamedSpecs& inputs) {
  if (status.ok()) return status;
  std::string message = absl::StrCat(status.message(), "; the request has");
  for (std::string_view separator = " "; const auto& [name, spec] : inputs) {
    absl::StrAppend(&message, separator, "input ", Quoted(name), " as ", spec);
    separator = ", ";
  }
  return {status.code(), message};
}

}  // namespace kiln
