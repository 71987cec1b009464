#include <algorithm>
#include <optional>

#include "core/ops/size_expression.h"
#include "core/passes/patterns.h"
#include "core/passes/raising/rules.h"

namespace kiln {

std::optional<int> RaiseLinear(Rewriter& rewriter, Node& node) {
  if (!node.op.has_matmul()) return std::nullopt;
  const Weight* weight = ConstantAt(rewriter, node.inputs.at("other"));
  if (weight == nullptr || weight->spec.rank() > rewriter.value(node.x()).rank())
    return std::nullopt;
  const Shape& shape = weight->spec.shape;
  if (std::count(shape.begin(), shape.end() - 2, 1) != std::ssize(shape) - 2) return std::nullopt;
  v1::Op linear;
  linear.mutable_linear()->set_layout(v1::BURN);
  return rewriter.Add(linear, {{"x", node.x()}},
                      {{"weight", Reshaped(*weight, {shape.end() - 2, shape.end()})}}, "raised");
}

std::optional<int> RaisePositions(Rewriter& rewriter, Node& node) {
  if (!node.op.has_embedding()) return std::nullopt;
  const CopySource origin = FindCopySource(rewriter, node.x());
  const Node* range = rewriter.Source(origin.value, v1::Op::kArange);
  if (range == nullptr || origin.axes != Shape{CopySource::kCopied, 0}) return std::nullopt;
  const v1::Arange& arange = range->op.arange();
  const std::optional<int64_t> start = arange.has_start() ? SizeLiteral(arange.start()) : 0;
  const DType dtype = rewriter.value(origin.value).dtype;
  // A narrower type would refuse a long sequence.
  if (!start || (arange.has_step() && arange.step() != 1) || ElementSize(dtype) < 4) {
    return std::nullopt;
  }
  const Shape grid = rewriter.value(node.x()).sizes;
  for (const auto& input : rewriter.graph().inputs) {
    const Shape sizes = rewriter.value(input.value).sizes;
    if (sizes.size() < 2 || !std::equal(grid.begin(), grid.end(), sizes.begin())) continue;
    v1::Op positions;
    positions.mutable_positions()->set_start(*start);
    const int made = rewriter.Add(positions, {{"x", input.value}}, {}, "raised");
    if (made != Rewriter::kRefused) node.inputs.at("x") = made;
    break;
  }
  return std::nullopt;
}

}  // namespace kiln
