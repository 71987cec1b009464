// The small patterns of which the raising passes build theirs. Each looks at how a value was made.

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include "core/passes/rewriter.h"

namespace kiln {

// Whether a constant is `wanted`, as nearly as the few digits that people write it with allow.
bool IsNear(double given, double wanted);

// A value and a number.
struct WithScalar {
  int x;
  double scalar;
};

// The operands, if `node` is x `kind` scalar, with x on the left. `node` may be null.
std::optional<WithScalar> ScalarOperation(const Node* node, v1::Op::KindCase kind);

// The operands, left first, if `node` is `kind` of two values. `node` may be null.
std::optional<std::array<int, 2>> Operands(const Node* node, v1::Op::KindCase kind);

// The operand, if the op `kind` made `value` from that alone.
std::optional<int> OperandOf(const Rewriter& rewriter, int value, v1::Op::KindCase kind);

// x and the factor, if `node` multiplies or divides x by a scalar. `node` may be null.
std::optional<WithScalar> Scaling(const Node* node);

// x, if `value` is the reduction `kind` of its last axis, which stays.
std::optional<int> ReducedAlongLast(const Rewriter& rewriter, int value, v1::Op::KindCase kind);

// The value of a `constant` node. Null if `value` is made otherwise.
const Weight* ConstantAt(const Rewriter& rewriter, int value);

// The elements of `weight` in another shape.
Weight Reshaped(const Weight& weight, Shape shape);

// A value of which another is only copies.
struct CopySource {
  int value;
  // For each axis of the other value, the axis of `value` that it is; or kCopied, if it has size 1
  // or holds the same at each index.
  Shape axes;

  static constexpr int64_t kCopied = -1;
};

// Looks back through transposes, through ops that add or repeat axes of size 1, and through casts
// that keep every integer's value.
CopySource FindCopySource(Rewriter& rewriter, int value);

}  // namespace kiln
