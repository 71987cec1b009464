#include "core/passes/patterns.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/graph/axes.h"
#include "core/ops/registry.h"

namespace kiln {
namespace {

// A manifest must not decide how far a pattern looks back, or the passes would take quadratic time.
constexpr int kMostCopyingNodes = 16;

// The axes whose size is not 1.
Shape LongAxes(SizeList sizes) {
  Shape axes;
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    if (sizes[axis] != 1) axes.push_back(axis);
  }
  return axes;
}

// For each axis of y, as in CopySource::axes. Nullopt if y is more than copies of x.
std::optional<Shape> CopiedAxes(const Graph& graph, const Node& node) {
  const OpNode rules = Describe(graph, node);
  if (!node.inputs.contains("x")) return std::nullopt;
  const int rank = std::ssize(rules.y());
  if (rules.axes.permutation != nullptr) return rules.axes.permutation(node.op, rank);
  Shape axes(rank, CopySource::kCopied);
  if (node.op.has_cast()) {
    const DType from = graph.values[node.x()].dtype;
    const DType to = graph.values[node.y()].dtype;
    const bool keeps = from == DType::kBool || (to == DType::kInt64 && from != DType::kUint64);
    if (IsFloat(from) || IsFloat(to) || !keeps) return std::nullopt;
    std::iota(axes.begin(), axes.end(), 0);
    return axes;
  }
  if (rules.axes.regroups) {
    const Shape from = LongAxes(rules.x());
    const Shape to = LongAxes(rules.y());
    if (from.size() != to.size()) return std::nullopt;
    for (size_t i = 0; i < to.size(); ++i) {
      if (rules.x()[from[i]] != rules.y()[to[i]]) return std::nullopt;
      axes[to[i]] = from[i];
    }
    return axes;
  }
  if (!node.op.has_expand() && !node.op.has_repeat()) return std::nullopt;
  for (const int64_t axis : LongAxes(rules.x())) {
    const std::optional<int> target = rules.Follow("x", axis);
    if (!target) return std::nullopt;
    axes[*target] = axis;
  }
  return axes;
}

}  // namespace

bool IsNear(double given, double wanted) { return std::abs(given / wanted - 1) < 1e-6; }

std::optional<WithScalar> ScalarOperation(const Node* node, v1::Op::KindCase kind) {
  if (node == nullptr || node->op.kind_case() != kind) return std::nullopt;
  const auto& attributes = AttributesAs<v1::Arithmetic>(node->op);
  const bool commutes = kind == v1::Op::kAdd || kind == v1::Op::kMul || kind == v1::Op::kEqual;
  if (!attributes.has_scalar() || (attributes.reverse() && !commutes)) return std::nullopt;
  return WithScalar{node->x(), attributes.scalar()};
}

std::optional<std::array<int, 2>> Operands(const Node* node, v1::Op::KindCase kind) {
  if (node == nullptr || node->op.kind_case() != kind || !node->inputs.contains("other")) {
    return std::nullopt;
  }
  std::array operands = {node->x(), node->inputs.at("other")};
  if (DefinitionOf(node->op).rewrites.takes_operand &&
      AttributesAs<v1::Arithmetic>(node->op).reverse()) {
    std::swap(operands[0], operands[1]);
  }
  return operands;
}

std::optional<int> OperandOf(const Rewriter& rewriter, int value, v1::Op::KindCase kind) {
  const Node* node = rewriter.Source(value, kind);
  return node != nullptr && node->inputs.size() == 1 ? std::optional(node->x()) : std::nullopt;
}

std::optional<WithScalar> Scaling(const Node* node) {
  if (const auto quotient = ScalarOperation(node, v1::Op::kDiv)) {
    return WithScalar{quotient->x, 1 / quotient->scalar};
  }
  return ScalarOperation(node, v1::Op::kMul);
}

std::optional<int> ReducedAlongLast(const Rewriter& rewriter, int value, v1::Op::KindCase kind) {
  const std::optional<int> x = OperandOf(rewriter, value, kind);
  if (!x) return std::nullopt;
  const int rank = rewriter.value(*x).rank();
  const int64_t dim = AttributesAs<v1::Reduction>(rewriter.Source(value)->op).dim();
  return rewriter.value(value).rank() == rank && AxisAt(dim, rank) == rank - 1 ? x : std::nullopt;
}

const Weight* ConstantAt(const Rewriter& rewriter, int value) {
  const Node* node = rewriter.Source(value, v1::Op::kConstant);
  return node == nullptr ? nullptr : node->weights.Find("weight");
}

Weight Reshaped(const Weight& weight, Shape shape) {
  if (shape == weight.spec.shape) return weight;
  const TensorSpec spec = {weight.spec.dtype, std::move(shape)};
  return {spec, absl::StrCat("reshape(", weight.key, ",", absl::StrJoin(spec.shape, " "), ")"),
          [spec, make = weight.make] { return Tensor(spec, make().buffer()); }};
}

CopySource FindCopySource(Rewriter& rewriter, int value) {
  CopySource origin = {value, Shape(rewriter.value(value).rank(), CopySource::kCopied)};
  for (const int64_t axis : LongAxes(rewriter.value(value).sizes)) origin.axes[axis] = axis;
  for (int steps = 0; steps < kMostCopyingNodes; ++steps) {
    const Node* node = rewriter.Source(origin.value);
    const auto axes = node == nullptr ? std::nullopt : CopiedAxes(rewriter.graph(), *node);
    if (!axes) break;
    origin.value = node->x();
    for (int64_t& axis : origin.axes) {
      if (axis != CopySource::kCopied) axis = (*axes)[axis];
    }
  }
  return origin;
}

}  // namespace kiln
