#include "core/graph/symbolic_sizes.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>

#include "core/graph/attributes.h"
#include "core/graph/axes.h"

namespace kiln {
namespace {

// With every number below this, a quotient's arithmetic cannot overflow.
constexpr int64_t kLargestTerm = 1 << 20;

std::optional<int64_t> BroadcastSize(const Graph& graph, const Node& node, int from_end) {
  int64_t result = 1;
  const auto agrees = [&](const Shape& sizes) {
    const int64_t size = from_end <= std::ssize(sizes) ? sizes[sizes.size() - from_end] : 1;
    if (result == 1) result = size;
    return size == 1 || size == result;
  };
  for (const auto& input : node.inputs) {
    if (!agrees(graph.values[input.value].sizes)) return std::nullopt;
  }
  for (const auto& weight : node.weights) {
    if (!agrees(weight.value.spec.shape)) return std::nullopt;
  }
  return result;
}

// The size that a regrouping takes over from one axis of an input.
std::optional<int64_t> CopiedSize(const Graph& graph, const Node& node, int axis) {
  const Value& x = graph.values[node.x()];
  const int rank = graph.values[node.y()].rank();
  const v1::Op& op = node.op;
  if (op.has_squeeze()) return x.sizes[axis < DimOf(op, x.rank()) ? axis : axis + 1];
  if (op.has_unsqueeze()) return x.sizes[axis < DimOf(op, rank) ? axis : axis - 1];
  if (op.has_flatten()) {
    int64_t start = op.flatten().has_start_dim() ? op.flatten().start_dim() : 1;
    if (start < 0) start += x.rank();
    if (axis == start) return std::nullopt;
    return x.sizes[axis < start ? axis : axis + x.rank() - rank];
  }
  const int* like = node.inputs.Find("like");
  const Value& source = like == nullptr ? x : graph.values[*like];
  const auto& shape = op.reshape().shape();
  if (shape.empty()) return source.sizes[axis];
  if (shape[axis] != 0) return std::nullopt;
  const auto& like_dims = op.reshape().like_dims();
  const auto zeros = static_cast<int>(std::count(shape.begin(), shape.begin() + axis, 0));
  const int64_t from = like_dims.empty() ? axis : like_dims[zeros];
  return source.sizes[from < 0 ? from + source.rank() : from];
}

std::optional<int64_t> RegroupedSize(const Graph& graph, const Node& node, int axis) {
  if (const auto copied = CopiedSize(graph, node, axis)) return copied;
  // This axis takes what the others leave.
  Shape others = graph.values[node.y()].sizes;
  for (int i = 0; i < std::ssize(others); ++i) {
    if (others[i] == kUnknownSize) others[i] = CopiedSize(graph, node, i).value_or(1);
  }
  const Shape& x = graph.values[node.x()].sizes;
  const Volume whole = Volume::Of(x, x.size());
  for (const int64_t symbol : whole.symbols) {
    others[axis] = symbol;
    if (whole.known > 0 && Volume::Of(others, others.size()) == whole) return symbol;
  }
  return std::nullopt;
}

// One spatial axis of a convolution.
struct Sweep {
  int64_t stride;
  int64_t dilation;
  int64_t before;
  int64_t after;
  bool same;
};

Sweep SweepOf(const v1::Op& op, int spatial) {
  const auto pick = [](const auto& list, int index, int64_t otherwise) -> int64_t {
    return list.empty() ? otherwise : list[index % list.size()];
  };
  if (op.has_conv1d()) {
    const v1::Conv1d& conv = op.conv1d();
    return {conv.has_stride() ? conv.stride() : 1, conv.has_dilation() ? conv.dilation() : 1,
            pick(conv.padding(), 0, 0), pick(conv.padding(), 1, 0), conv.padding_same()};
  }
  const v1::Conv2d& conv = op.conv2d();
  return {pick(conv.stride(), spatial, 1), pick(conv.dilation(), spatial, 1),
          pick(conv.padding(), spatial, 0), pick(conv.padding(), spatial + 2, 0),
          conv.padding_same()};
}

}  // namespace

void SizeNamer::Name(const Node& node) {
  for (size_t output = 0; output < node.outputs.size(); ++output) {
    Shape& sizes = graph_.values[node.outputs[output].value].sizes;
    for (int axis = 0; axis < std::ssize(sizes); ++axis) {
      if (sizes[axis] != kUnknownSize) continue;
      const std::optional<int64_t> size = Explain(node, output, axis);
      sizes[axis] = size && *size < kUnknownSize ? *size : graph_.NewSymbol();
    }
  }
}

std::optional<int64_t> SizeNamer::Explain(const Node& node, size_t output, int axis) {
  const Family family = FamilyOf(node);
  const std::string_view port = node.op.has_attention() ? "query" : "x";
  const int rank = graph_.values[node.outputs[output].value].rank();
  if (family == Family::kOther) return std::nullopt;
  if (family == Family::kArithmetic) return BroadcastSize(graph_, node, rank - axis);
  if (family == Family::kRegrouping) return RegroupedSize(graph_, node, axis);
  const Value& x = graph_.values[node.inputs.at(port)];
  for (int from = 0; from < x.rank(); ++from) {
    if (Follow(graph_, node, port, from, output) == axis) return x.sizes[from];
  }
  // The rest are axes that the op mixes.
  switch (family) {
    case Family::kLastAxis:
      return node.op.has_linear() ? std::nullopt : std::optional(x.sizes[axis]);
    case Family::kAlongDim:
    case Family::kSampleNorm:
    case Family::kBatchNorm:
    case Family::kPositions:
      return x.sizes[axis];
    case Family::kAttention:
    case Family::kRecurrent:
      return output == 0 && axis < 2 ? std::optional(x.sizes[axis]) : std::nullopt;
    default:
      return node.op.has_conv1d() || node.op.has_conv2d() ? Convolved(node, axis) : std::nullopt;
  }
}

std::optional<int64_t> SizeNamer::Convolved(const Node& node, int axis) {
  const Value& x = graph_.values[node.x()];
  const int spatial = axis - (IsChannelsLast(node.op) ? 1 : 2);
  const Weight* weight = node.weights.Find("weight");
  if (weight == nullptr || spatial < 0 || spatial >= x.rank() - 2) return std::nullopt;
  const int64_t taps = weight->spec.shape[2 + spatial];
  const Sweep sweep = SweepOf(node.op, spatial);
  const auto found = quotients_.find(x.sizes[axis]);
  auto [base, offset, divisor] =
      found == quotients_.end() ? Quotient(x.sizes[axis], 0, 1) : found->second;
  if (std::max({taps, sweep.stride, sweep.dilation, sweep.before, sweep.after, std::abs(offset),
                divisor}) > kLargestTerm ||
      (sweep.same && sweep.dilation != 1)) {
    return std::nullopt;
  }
  const int64_t growth = sweep.same ? 0 : sweep.before + sweep.after - sweep.dilation * (taps - 1);
  offset += (growth + sweep.stride - 1) * divisor;
  divisor *= sweep.stride;
  if (offset == 0 && divisor == 1) return base;
  const auto [entry, added] = symbols_.try_emplace(Quotient(base, offset, divisor));
  if (added) {
    entry->second = graph_.NewSymbol();
    quotients_[entry->second] = entry->first;
  }
  return entry->second;
}

}  // namespace kiln
