#include "core/graph/symbolic_sizes.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>

#include "core/graph/axes.h"

namespace kiln {
namespace {

// With every number below this, a quotient's arithmetic cannot overflow.
constexpr int64_t kLargestTerm = 1 << 20;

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

}  // namespace

void SizeNamer::Name(const Node& node) {
  const OpNode rules = Describe(graph_, node);
  for (size_t output = 0; output < node.outputs.size(); ++output) {
    Shape& sizes = graph_.values[node.outputs[output].value].sizes;
    for (int axis = 0; axis < std::ssize(sizes); ++axis) {
      if (sizes[axis] != kUnknownSize) continue;
      const std::optional<int64_t> size = Explain(rules, output, axis);
      sizes[axis] = size && *size < kUnknownSize ? *size : graph_.NewSymbol();
    }
  }
}

std::optional<int64_t> SizeNamer::Explain(const OpNode& node, size_t output, int axis) {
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
  return striding ? Strided(node.x()[axis], *striding) : std::nullopt;
}

std::optional<int64_t> SizeNamer::Strided(int64_t size, Striding striding) {
  const auto found = quotients_.find(size);
  auto [base, offset, divisor] = found == quotients_.end() ? Quotient(size, 0, 1) : found->second;
  if (std::max({std::abs(striding.growth), striding.stride, std::abs(offset), divisor}) >
      kLargestTerm)
    return std::nullopt;
  offset += (striding.growth + striding.stride - 1) * divisor;
  divisor *= striding.stride;
  if (offset == 0 && divisor == 1) return base;
  const auto [entry, added] = symbols_.try_emplace(Quotient(base, offset, divisor));
  if (added) {
    entry->second = graph_.NewSymbol();
    quotients_[entry->second] = entry->first;
  }
  return entry->second;
}

}  // namespace kiln
