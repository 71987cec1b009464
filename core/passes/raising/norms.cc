#include <algorithm>
#include <optional>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "core/graph/axes.h"
#include "core/ops/registry.h"
#include "core/passes/patterns.h"
#include "core/passes/raising/rules.h"

namespace kiln {
namespace {

// x, if `value` is the mean of its last axis.
std::optional<int> MeanOperand(const Rewriter& rewriter, int value) {
  if (const std::optional<int> x = ReducedAlongLast(rewriter, value, v1::Op::kMeanDim)) return x;
  const std::optional<WithScalar> share = Scaling(rewriter.Source(value));
  const auto x = share ? ReducedAlongLast(rewriter, share->x, v1::Op::kSumDim) : std::nullopt;
  const int64_t count = x ? rewriter.value(*x).sizes.back() : 0;
  // Beyond this, IsNear() could not tell the count from the count less 1.
  constexpr int64_t kMostCounted = 1 << 18;
  return count > 0 && count <= kMostCounted && IsNear(share->scalar * count, 1) ? x : std::nullopt;
}

bool IsMeanSquareOf(const Rewriter& rewriter, int value, int x) {
  const std::optional<int> square = MeanOperand(rewriter, value);
  if (!square) return false;
  const std::optional<WithScalar> power = ScalarOperation(rewriter.Source(*square), v1::Op::kPowf);
  return (power && power->x == x && power->scalar == 2) ||
         Operands(rewriter.Source(*square), v1::Op::kMul) == std::array{x, x};
}

// x, if `value` is x to the power `exponent`, which `kind` also computes.
std::optional<int> PowerBase(const Rewriter& rewriter, int value, double exponent,
                             v1::Op::KindCase kind) {
  const std::optional<WithScalar> power = ScalarOperation(rewriter.Source(value), v1::Op::kPowf);
  return power && power->scalar == exponent ? power->x : OperandOf(rewriter, value, kind);
}

// x / sqrt(mean(x^2) + epsilon), over the last axis.
struct Normalized {
  int x;
  double epsilon;
  bool epsilon_outside_sqrt = false;
};

std::optional<Normalized> UnderRoot(const Rewriter& rewriter, int x, int value) {
  const std::optional<WithScalar> sum = ScalarOperation(rewriter.Source(value), v1::Op::kAdd);
  if (!sum || !IsMeanSquareOf(rewriter, sum->x, x)) return std::nullopt;
  return Normalized{x, sum->scalar};
}

std::optional<Normalized> DividedByDeviation(const Rewriter& rewriter, int x, int divisor) {
  if (const auto sum = PowerBase(rewriter, divisor, 0.5, v1::Op::kSqrt)) {
    return UnderRoot(rewriter, x, *sum);
  }
  const std::optional<WithScalar> sum = ScalarOperation(rewriter.Source(divisor), v1::Op::kAdd);
  const auto square = sum ? PowerBase(rewriter, sum->x, 0.5, v1::Op::kSqrt) : std::nullopt;
  if (!square || !IsMeanSquareOf(rewriter, *square, x)) return std::nullopt;
  return Normalized{x, sum->scalar, /*epsilon_outside_sqrt=*/true};
}

std::optional<Normalized> ScaledByInverse(const Rewriter& rewriter, int x, int factor) {
  if (const auto divisor = PowerBase(rewriter, factor, -1, v1::Op::kRecip)) {
    return DividedByDeviation(rewriter, x, *divisor);
  }
  const Node* node = rewriter.Source(factor);
  if (node != nullptr && node->op.div().reverse() && node->op.div().scalar() == 1) {
    return DividedByDeviation(rewriter, x, node->x());
  }
  const std::optional<WithScalar> power = ScalarOperation(node, v1::Op::kPowf);
  return power && power->scalar == -0.5 ? UnderRoot(rewriter, x, power->x) : std::nullopt;
}

std::optional<Normalized> FindNormalized(const Rewriter& rewriter, const Node& node) {
  if (const auto operands = Operands(&node, v1::Op::kDiv)) {
    return DividedByDeviation(rewriter, (*operands)[0], (*operands)[1]);
  }
  const auto operands = Operands(&node, v1::Op::kMul);
  if (!operands) return std::nullopt;
  const auto [a, b] = *operands;
  const std::optional<Normalized> found = ScaledByInverse(rewriter, a, b);
  return found ? found : ScaledByInverse(rewriter, b, a);
}

template <typename Message>
void SetNormOptions(const Normalized& normalized, Message& norm) {
  norm.set_epsilon(static_cast<float>(normalized.epsilon));
  if constexpr (requires { norm.epsilon_outside_sqrt(); }) {
    norm.set_epsilon_outside_sqrt(normalized.epsilon_outside_sqrt);
  }
}

// If `rows` is x [N, C, ...] reshaped to [N, groups, the rest], normalizes x and reshapes it so.
std::optional<int> RaiseGroupNorm(Rewriter& rewriter, const Normalized& normalized, int rows) {
  const Node* reshape = rewriter.Source(rows);
  if (reshape == nullptr || !DefinitionOf(reshape->op).axes.regroups) return std::nullopt;
  const Shape x = rewriter.value(reshape->x()).sizes;
  const Shape grouped = rewriter.value(rows).sizes;
  if (grouped.size() != 3 || x.size() < 2 || x[0] != grouped[0] ||
      std::min(x[1], grouped[1]) <= 0 || x[1] % grouped[1] != 0) {
    return std::nullopt;
  }
  v1::Op norm;
  if (x[1] == grouped[1] && x.size() > 2) {
    SetNormOptions(normalized, *norm.mutable_instance_norm());
  } else {
    SetNormOptions(normalized, *norm.mutable_group_norm());
    norm.mutable_group_norm()->set_num_groups(grouped[1]);
  }
  v1::Op regroup;
  for (const int64_t size : Shape{0, grouped[1], -1}) regroup.mutable_reshape()->add_shape(size);
  return rewriter.Add(regroup, {{"x", rewriter.Add(norm, {{"x", reshape->x()}}, {}, "raised")}});
}

// The axis along which a norm's weights lie, if `node` is one that could take the weight `name`.
std::optional<int> OpenNormAxis(const Graph& graph, const Node& node, std::string_view name) {
  const bool of_rows = node.op.has_layer_norm() || node.op.has_rms_norm();
  if (!of_rows && !node.op.has_group_norm() && !node.op.has_instance_norm()) return std::nullopt;
  const Ports ports = DefinitionOf(node.op).ports(node.op);
  // Beta comes after gamma.
  const bool is_next = name == "gamma" ? node.weights.empty()
                                       : node.weights.size() == 1 && node.weights.contains("gamma");
  if (!is_next || node.inputs.size() > 1 || node.outputs.size() > 1 ||
      std::ranges::count(ports, name, &Port::name) == 0) {
    return std::nullopt;
  }
  return of_rows ? graph.values[node.y()].rank() - 1 : 1;
}

// The axis of `x` along which `weight` has all its elements, if it leaves the shape of x as it is.
std::optional<int> AxisOfVector(const Shape& weight, const Shape& x) {
  const auto* first = std::ranges::find_if(weight, [](int64_t size) { return size != 1; });
  if (weight.size() > x.size() || std::ranges::count(weight, 1) != std::ssize(weight) - 1) {
    return std::nullopt;
  }
  const int axis = std::ssize(x) - (weight.end() - first);
  return AxisIf(x[axis] == *first, axis);
}

void AbsorbNormWeight(const Graph& graph, Usage& usage, Node& node) {
  constexpr int kMostReshapes = 4;
  const std::string_view name = node.op.has_mul() ? "gamma" : "beta";
  const Weight* weight = node.weights.Find("weight");
  if (weight == nullptr || graph.values[node.x()].dtype != DType::kFp32 ||
      !IsFloat(weight->spec.dtype)) {
    return;
  }
  const Shape& sizes = graph.values[node.x()].sizes;
  const std::optional<int> axis = AxisOfVector(weight->spec.shape, sizes);
  Node* const before = usage.SoleSource(node.x());
  Node* norm = before;
  for (int i = 0; i < kMostReshapes && norm != nullptr && DefinitionOf(norm->op).axes.regroups;
       ++i) {
    norm = usage.SoleSource(norm->x());
  }
  if (!axis || norm == nullptr || OpenNormAxis(graph, *norm, name) != axis) return;
  // Whatever reshapes lie between, an element keeps its indices up to the weight's axis.
  const Shape& own = graph.values[norm->y()].sizes;
  if (!std::equal(own.begin(), own.begin() + *axis + 1, sizes.begin())) return;
  norm->weights.Add(name, Reshaped(*weight, {sizes[*axis]}));
  usage.Absorb(*before, node, absl::StrCat(name, " absorbed"));
}

}  // namespace

std::optional<int> RaiseNorm(Rewriter& rewriter, Node& node) {
  const std::optional<Normalized> normalized = FindNormalized(rewriter, node);
  if (!normalized || rewriter.value(normalized->x).dtype != DType::kFp32) return std::nullopt;
  int x = normalized->x;
  const auto difference = Operands(rewriter.Source(x), v1::Op::kSub);
  const bool centered = difference && MeanOperand(rewriter, (*difference)[1]) == (*difference)[0];
  if (centered) {
    x = (*difference)[0];
    if (const std::optional<int> y = RaiseGroupNorm(rewriter, *normalized, x)) return y;
  }
  const Shape sizes = rewriter.value(x).sizes;
  // A layer norm or an RMS norm limits its rows' length, which the primitives do not.
  const bool of_planes = sizes.back() < 0;
  if (of_planes && (!centered || sizes.size() != 3 || sizes[1] <= 0)) return std::nullopt;
  if (sizes.back() == 0 || (!centered && normalized->epsilon_outside_sqrt)) return std::nullopt;
  v1::Op norm;
  if (of_planes) {
    SetNormOptions(*normalized, *norm.mutable_instance_norm());
  } else if (centered) {
    SetNormOptions(*normalized, *norm.mutable_layer_norm());
  } else {
    SetNormOptions(*normalized, *norm.mutable_rms_norm());
  }
  return rewriter.Add(norm, {{"x", x}}, {}, "raised");
}

void AbsorbNormWeights(Graph& graph) {
  Usage usage(graph);
  for (Node& node : graph.nodes) {
    if (node.op.has_mul() || node.op.has_add()) AbsorbNormWeight(graph, usage, node);
  }
}

}  // namespace kiln
