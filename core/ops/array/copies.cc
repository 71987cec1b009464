// The ops that copy the elements of x more than once, or backwards: expand, repeat, unfold and
// flip.

#include <algorithm>
#include <optional>
#include <string>

#include "absl/status/status_macros.h"
#include "core/ops/array/definition.h"
#include "core/ops/array/walk.h"
#include "core/ops/size_expression.h"

namespace kiln::array {
namespace {

absl::StatusOr<Outline> InferExpand(const v1::Op& op, const NamedSpecs& tensors,
                                    const OpLimits& /*limits*/) {
  const auto& shape = op.expand().shape();
  const TensorSpec& x = tensors.at("x");
  ABSL_RETURN_IF_ERROR(CheckAxisCount("shape", shape.size()));
  const int added = shape.size() - x.rank();
  if (added < 0) {
    return Invalid("shape has ", shape.size(), " sizes, but x is ", FormatShape(x.shape));
  }
  TensorSpec y = {x.dtype, Shape(shape.size())};
  for (int axis = 0; axis < y.rank(); ++axis) {
    const int64_t own = axis < added ? 1 : x.shape[axis - added];
    int64_t& size = y.shape[axis] = own;
    if (axis >= added && SizeLiteral(shape[axis]) == -1) continue;
    ABSL_ASSIGN_OR_RETURN(size, EvaluateSize("shape", shape[axis], tensors));
    if (own != 1 && !SizesMatch(own, size)) {
      return Invalid("axis ", axis - added, " of x ", FormatShape(x.shape),
                     " cannot be expanded to size ", size);
    }
    if (own != 1) size = std::max(size, own);
  }
  return Outline{.outputs = {{"y", y}}, .view = View::kIfAsLarge};
}

void FillExpand(const v1::Op& /*op*/, const NamedTensors& inputs, Tensor& y, Context& context) {
  CopyBroadcast(inputs.at("x"), y, context.threads);
}

int AddedAxes(const OpNode& node) { return std::ssize(node.y()) - std::ssize(node.x()); }

// For expand and repeat: to an axis that has not grown.
std::optional<int> FollowUngrown(const OpNode& node, std::string_view /*port*/, int axis,
                                 size_t /*output*/) {
  return AxisIf(node.x()[axis] == node.y()[axis + AddedAxes(node)], axis + AddedAxes(node));
}

Spread SpreadOfOne(const OpNode& node, int axis) {
  const int own = axis - AddedAxes(node);
  return own < 0 || node.x()[own] == 1 ? Spread::kCopies : Spread::kOther;
}

std::string ExpandedSize(const OpNode& node, int axis) {
  const std::string& size = node.op.expand().shape(axis);
  return SizeLiteral(size) == -1 ? absl::StrCat("x[", axis - AddedAxes(node), "]") : size;
}

absl::StatusOr<Outline> InferRepeat(const v1::Op& op, const NamedSpecs& tensors,
                                    const OpLimits& /*limits*/) {
  TensorSpec y = tensors.at("x");
  if (op.repeat().times_size() != y.rank()) {
    return Invalid("times has ", op.repeat().times_size(), " counts, but needs one for each axis ",
                   "of x ", FormatShape(y.shape));
  }
  ABSL_ASSIGN_OR_RETURN(const Shape times, EvaluateSizes("times", op.repeat().times(), tensors));
  for (int axis = 0; axis < y.rank(); ++axis) {
    int64_t& size = y.shape[axis];
    if (size == kUnknownSize || times[axis] == kUnknownSize) {
      size = kUnknownSize;
    } else if (__builtin_mul_overflow(size, times[axis], &size)) {
      return Invalid("the size of axis ", axis, " overflows");
    }
  }
  return Outline{.outputs = {{"y", y}}, .view = View::kIfAsLarge};
}

void FillRepeat(const v1::Op& /*op*/, const NamedTensors& inputs, Tensor& y, Context& context) {
  const Tensor& x = inputs.at("x");
  const Shape from = StridesOf(x.shape());
  const Shape to = StridesOf(y.shape());
  Axes axes;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const int64_t size = x.shape()[axis];
    axes.push_back({y.shape()[axis] / size, 0, size * to[axis]});
    axes.push_back({size, from[axis], to[axis]});
  }
  Copy(axes, y.dtype(), x.bytes().data(), y.mutable_bytes().data(), context.threads);
}

std::string RepeatedSize(const OpNode& node, int axis) {
  return absl::StrCat("x[", axis, "] * (", node.op.repeat().times(axis), ")");
}

int64_t UnfoldDim(const v1::Op& op) { return op.unfold().dim(); }
int64_t UnfoldStep(const v1::Op& op) { return op.unfold().has_step() ? op.unfold().step() : 1; }

absl::StatusOr<Outline> InferUnfold(const v1::Op& op, const NamedSpecs& tensors,
                                    const OpLimits& /*limits*/) {
  TensorSpec y = tensors.at("x");
  const int64_t window = op.unfold().size();
  if (!op.unfold().has_dim()) return Invalid("dim is required");
  ABSL_ASSIGN_OR_RETURN(const int axis, FindAxis("dim", UnfoldDim(op), y));
  if (window < 1 || UnfoldStep(op) < 1) {
    return Invalid("size and step must be at least 1, but are ", window, " and ", UnfoldStep(op));
  }
  // As in Burn, an axis that is shorter than a window has none.
  int64_t& size = y.shape[axis];
  if (size != kUnknownSize) size = size < window ? 0 : (size - window) / UnfoldStep(op) + 1;
  y.shape.push_back(window);
  return Outline{.outputs = {{"y", y}}};
}

void FillUnfold(const v1::Op& op, const NamedTensors& inputs, Tensor& y, Context& context) {
  const Tensor& x = inputs.at("x");
  const int axis = AxisAt(UnfoldDim(op), x.shape().size());
  Shape strides = StridesOf(x.shape());
  const int64_t along = strides[axis];
  strides.push_back(along);
  // A longer step makes one window, and its stride could overflow.
  strides[axis] *= std::min(UnfoldStep(op), x.shape()[axis]);
  Copy(AxesOf(y.shape(), strides, StridesOf(y.shape())), y.dtype(), x.bytes().data(),
       y.mutable_bytes().data(), context.threads);
}

absl::StatusOr<Outline> InferFlip(const v1::Op& op, const NamedSpecs& tensors,
                                  const OpLimits& /*limits*/) {
  const TensorSpec& x = tensors.at("x");
  Shape seen;
  for (const int64_t dim : op.flip().axes()) {
    ABSL_ASSIGN_OR_RETURN(const int axis, FindAxis("one of axes", dim, x));
    if (std::ranges::count(seen, axis) > 0) return Invalid("axes names axis ", axis, " twice");
    seen.push_back(axis);
  }
  return Outline{.outputs = {{"y", x}}};
}

void FillFlip(const v1::Op& op, const NamedTensors& inputs, Tensor& y, Context& context) {
  const Shape to = StridesOf(y.shape());
  Shape from = to;
  const std::byte* first = inputs.at("x").bytes().data();
  for (const int64_t dim : op.flip().axes()) {
    const int axis = AxisAt(dim, to.size());
    first += (y.shape()[axis] - 1) * to[axis] * ElementSize(y.dtype());
    from[axis] = -to[axis];
  }
  Copy(AxesOf(y.shape(), from, to), y.dtype(), first, y.mutable_bytes().data(), context.threads);
}

std::optional<int> FollowUnflipped(const OpNode& node, std::string_view /*port*/, int axis,
                                   size_t /*output*/) {
  const auto names_axis = [&](int64_t dim) { return AxisAt(dim, node.x().size()) == axis; };
  return AxisIf(std::ranges::none_of(node.op.flip().axes(), names_axis), axis);
}

const RegisteredOp kExpand(v1::Op::kExpand, {.ports = XAndSizePorts,
                                             .infer = InferExpand,
                                             .prepare = Prepare<FillExpand>,
                                             .axes = {.follow = FollowUngrown,
                                                      .size_expression = ExpandedSize,
                                                      .spread = SpreadOfOne},
                                             .rewrites = {.idle_if_alike = true}});
const RegisteredOp kRepeat(v1::Op::kRepeat, {.ports = XAndSizePorts,
                                             .infer = InferRepeat,
                                             .prepare = Prepare<FillRepeat>,
                                             .axes = {.follow = FollowUngrown,
                                                      .size_expression = RepeatedSize,
                                                      .spread = SpreadOfOne},
                                             .rewrites = {.idle_if_alike = true}});
const RegisteredOp kUnfold(v1::Op::kUnfold,
                           {.ports = OnlyX,
                            .infer = InferUnfold,
                            .prepare = Prepare<FillUnfold>,
                            .axes = {.follow = FollowAllButDim, .dim = UnfoldDim}});
const RegisteredOp kFlip(v1::Op::kFlip, {.ports = OnlyX,
                                         .infer = InferFlip,
                                         .prepare = Prepare<FillFlip>,
                                         .axes = {.follow = FollowUnflipped, .size = SizeOfX}});

}  // namespace
}  // namespace kiln::array
