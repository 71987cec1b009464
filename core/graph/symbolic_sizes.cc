#include "core/graph/symbolic_sizes.h"

#include <algorithm>
#include <iterator>
#include <string>
#include <vector>

#include "core/graph/axes.h"
#include "core/ops/registry.h"

namespace kiln {
namespace {

using Quantity = SizeAlgebra::Quantity;

std::optional<int64_t> AsSize(const std::optional<Quantity>& quantity) {
  if (!quantity || (!quantity->is_symbol && quantity->value < 0)) return std::nullopt;
  return quantity->value;
}

std::optional<int64_t> BroadcastSize(const OpNode& node, int64_t from_end) {
  int64_t result = 1;
  for (const Named<SizeList>* tensors : {&node.inputs, &node.weights}) {
    for (const auto& [port, sizes] : *tensors) {
      const int64_t size = from_end <= std::ssize(sizes) ? sizes[sizes.size() - from_end] : 1;
      if (result == 1) result = size;
      if (size != 1 && size != result) return std::nullopt;
    }
  }
  return result;
}

// The symbol that the node's AxisRule gives an axis, if it gives one.
std::optional<int64_t> SizeByRule(SizeAlgebra& algebra, const OpNode& node, size_t output,
                                  int axis) {
  const AxisRule& rule = node.axes;
  if (rule.broadcasts) return BroadcastSize(node, std::ssize(node.outputs[output].value) - axis);
  if (rule.size != nullptr) {
    if (const std::optional<int64_t> size = rule.size(node, output, axis)) return size;
  }
  if (!node.inputs.contains("x")) return std::nullopt;
  for (int from = 0; from < std::ssize(node.x()); ++from) {
    if (node.Follow("x", from, output) == axis) return node.x()[from];
  }
  const auto striding = rule.striding == nullptr ? std::nullopt : rule.striding(node, axis);
  if (!striding) return std::nullopt;
  const Quantity grown = algebra.Apply(SizeOperator::kAdd, Quantity::OfSize(node.x()[axis]),
                                       {striding->growth + striding->stride - 1});
  return AsSize(algebra.Apply(SizeOperator::kDivide, grown, {striding->stride}));
}

// The size of the one axis of `y` that is unknown, given that `y` holds the elements of `x`.
std::optional<int64_t> SizeLeftOver(SizeAlgebra& algebra, const Shape& x, Shape y) {
  y.erase(std::ranges::find(y, kUnknownSize));
  const Volume whole = Volume::Of(x);
  const Volume part = Volume::Of(y);
  // Symbols cancel only as they stand. Of an empty tensor, a reshape takes each 0 for a 1, whatever
  // factors the size has otherwise.
  if (whole.known == 0 || part.known == 0 || !std::ranges::includes(whole.symbols, part.symbols)) {
    return std::nullopt;
  }
  Shape left;
  std::ranges::set_difference(whole.symbols, part.symbols, std::back_inserter(left));
  Quantity size = {static_cast<int64_t>(whole.known)};
  for (const int64_t symbol : left) {
    size = algebra.Apply(SizeOperator::kMultiply, size, Quantity::OfSize(symbol));
  }
  return AsSize(algebra.Apply(SizeOperator::kDivide, size, {static_cast<int64_t>(part.known)}));
}

// The node as it would be if it held the weights that it reads, where their sizes are known. Its
// outputs have the same sizes, and rules say more of such a node. The weights cannot be made.
Node AsIfHoldingWeights(const Graph& graph, const Node& node) {
  Node holding = {.op = node.op, .weights = node.weights, .outputs = node.outputs};
  const Ports ports = DefinitionOf(node.op).ports(node.op);
  for (const auto& [port, index] : node.inputs) {
    const TensorSpec spec = graph.values[index].spec();
    if (std::ranges::find(ports, port, &Port::name)->weight &&
        std::ranges::count(spec.shape, kUnknownSize) == 0) {
      holding.weights.Add(port, {spec, "", nullptr});
    } else {
      holding.inputs.Add(port, index);
    }
  }
  return holding;
}

}  // namespace

void NameSizes(Graph& graph, const Node& node) {
  const Node holding = AsIfHoldingWeights(graph, node);
  const OpNode rules = Describe(graph, holding);
  for (size_t output = 0; output < node.outputs.size(); ++output) {
    Shape& sizes = graph.values[node.outputs[output].value].sizes;
    for (int axis = 0; axis < std::ssize(sizes); ++axis) {
      if (sizes[axis] != kUnknownSize) continue;
      const std::string expression = SizeExpressionOf(rules, axis);
      if (!expression.empty()) {
        sizes[axis] = AsSize(EvaluateSymbolically(graph, node, expression)).value_or(kUnknownSize);
      } else if (const auto size = SizeByRule(graph.algebra, rules, output, axis)) {
        sizes[axis] = std::min(*size, kUnknownSize);
      }
    }
    if (rules.axes.regroups && std::ranges::count(sizes, kUnknownSize) == 1) {
      const auto size = SizeLeftOver(graph.algebra, graph.values[node.x()].sizes, sizes);
      *std::ranges::find(sizes, kUnknownSize) = size.value_or(kUnknownSize);
    }
    for (int64_t& size : sizes) {
      if (size == kUnknownSize) size = graph.algebra.NewSymbol();
    }
  }
}

std::optional<Quantity> EvaluateSymbolically(Graph& graph, const Node& node,
                                             std::string_view text) {
  const absl::StatusOr<SizeTerms> terms = ParseSizeExpression(text);
  if (!terms.ok()) return std::nullopt;
  std::vector<Quantity> stack;
  for (const SizeTerm& term : *terms) {
    if (term.reference) {
      const Shape& sizes = graph.values[node.inputs.at(term.reference->name)].sizes;
      stack.push_back(Quantity::OfSize(sizes[AxisAt(*term.reference->axis, sizes.size())]));
    } else if (!term.operation) {
      stack.push_back({term.number});
    } else {
      const Quantity right = stack.back();
      stack.pop_back();
      stack.back() = graph.algebra.Apply(*term.operation, stack.back(), right);
    }
  }
  return stack.back();
}

}  // namespace kiln
