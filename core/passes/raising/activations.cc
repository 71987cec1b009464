#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <vector>

#include "core/passes/patterns.h"
#include "core/passes/raising/rules.h"

namespace kiln {
namespace {

// A number times some values, however the multiplications were grouped.
struct Monomial {
  double coefficient = 1;
  // Sorted.
  std::vector<int> factors;

  bool Is(double wanted, std::vector<int> values) const {
    std::ranges::sort(values);
    return IsNear(coefficient, wanted) && factors == values;
  }
};

// Multiplies `product` by the y of `node`. It does not look inside `whole`, or very deep.
void ExpandProduct(const Rewriter& rewriter, const Node* node, int y, int whole, int depth,
                   Monomial& product) {
  const auto expand = [&](int factor) {
    ExpandProduct(rewriter, rewriter.Source(factor), factor, whole, depth + 1, product);
  };
  if (y == whole || depth == 4) node = nullptr;
  const auto power = ScalarOperation(node, v1::Op::kPowf);
  if (const auto scaled = Scaling(node)) {
    product.coefficient *= scaled->scalar;
    expand(scaled->x);
  } else if (const auto operands = Operands(node, v1::Op::kMul)) {
    for (const int operand : *operands) expand(operand);
  } else if (power && (power->scalar == 2 || power->scalar == 3)) {
    for (int i = 0; i < power->scalar; ++i) expand(power->x);
  } else {
    product.factors.insert(std::ranges::upper_bound(product.factors, y), y);
  }
}

Monomial ProductOf(const Rewriter& rewriter, const Node* node, int y, int whole = -1) {
  Monomial product;
  ExpandProduct(rewriter, node, y, whole, 0, product);
  return product;
}

// x, if `value` is x times `factor`.
std::optional<int> Unscaled(const Rewriter& rewriter, int value, double factor) {
  const std::optional<WithScalar> scaled = Scaling(rewriter.Source(value));
  return scaled && IsNear(scaled->scalar, factor) ? std::optional(scaled->x) : std::nullopt;
}

// x, if `value` is sqrt(2 / pi) * (x + 0.044715 x^3).
std::optional<int> CubicArgument(const Rewriter& rewriter, int value) {
  const std::optional<int> sum = Unscaled(rewriter, value, std::sqrt(2 / std::numbers::pi));
  const auto terms = sum ? Operands(rewriter.Source(*sum), v1::Op::kAdd) : std::nullopt;
  for (int i = 0; terms && i < 2; ++i) {
    const int x = (*terms)[i];
    const int cube = (*terms)[1 - i];
    if (ProductOf(rewriter, rewriter.Source(cube), cube, x).Is(0.044715, {x, x, x})) return x;
  }
  return std::nullopt;
}

// An activation that is `coefficient` * x * gate.
struct Gated {
  v1::Op op;
  int x;
  double coefficient;
};

std::optional<Gated> GatedBy(const Rewriter& rewriter, int gate) {
  v1::Op op;
  if (const std::optional<int> x = OperandOf(rewriter, gate, v1::Op::kSigmoid)) {
    op.mutable_silu();
    return Gated{op, *x, 1};
  }
  if (const Node* ramp = rewriter.Source(gate, v1::Op::kHardSigmoid)) {
    const v1::HardSigmoid& line = ramp->op.hard_sigmoid();
    if (!IsNear(line.alpha(), 1.0 / 6) || (line.has_beta() && line.beta() != 0.5))
      return std::nullopt;
    op.mutable_hard_swish();
    return Gated{op, ramp->x(), 1};
  }
  const std::optional<WithScalar> sum = ScalarOperation(rewriter.Source(gate), v1::Op::kAdd);
  if (!sum || sum->scalar != 1) return std::nullopt;
  std::optional<int> x;
  if (const std::optional<int> scaled = OperandOf(rewriter, sum->x, v1::Op::kErf)) {
    x = Unscaled(rewriter, *scaled, 1 / std::numbers::sqrt2);
    op.mutable_gelu();
  } else if (const std::optional<int> cubic = OperandOf(rewriter, sum->x, v1::Op::kTanh)) {
    x = CubicArgument(rewriter, *cubic);
    op.mutable_gelu()->set_approximate(true);
  }
  return x ? std::optional(Gated{op, *x, 0.5}) : std::nullopt;
}

}  // namespace

std::optional<int> RaiseActivation(Rewriter& rewriter, Node& node) {
  if (!node.op.has_mul() && !node.op.has_div()) return std::nullopt;
  for (const int gate : ProductOf(rewriter, &node, node.y()).factors) {
    const std::optional<Gated> gated = GatedBy(rewriter, gate);
    if (gated && rewriter.value(gated->x).dtype == rewriter.value(node.y()).dtype &&
        ProductOf(rewriter, &node, node.y(), gated->x).Is(gated->coefficient, {gated->x, gate})) {
      return rewriter.Add(gated->op, {{"x", gated->x}}, {}, "raised");
    }
  }
  return std::nullopt;
}

}  // namespace kiln
