// The ops that put one tensor inside another: pad and slice_assign.

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "core/ops/array/cast.h"
#include "core/ops/array/definition.h"
#include "core/ops/array/walk.h"
#include "core/ops/interval.h"
#include "core/ops/size_expression.h"

namespace kiln::array {
namespace {

// The counts before and after each axis of x, in turn.
absl::StatusOr<Shape> PaddingOf(const v1::Pad& pad, const NamedSpecs& tensors) {
  const TensorSpec& x = tensors.at("x");
  if (pad.padding_size() % 2 != 0 || pad.padding_size() > 2 * x.rank()) {
    return Invalid("padding has ", pad.padding_size(), " counts, but needs two for each of the ",
                   "last axes of x ", FormatShape(x.shape));
  }
  ABSL_ASSIGN_OR_RETURN(Shape counts, EvaluateSizes("padding", pad.padding(), tensors));
  counts.insert(counts.begin(), 2 * x.rank() - counts.size(), 0);
  return counts;
}

absl::StatusOr<Outline> InferPad(const v1::Op& op, const NamedSpecs& tensors,
                                 const OpLimits& /*limits*/) {
  const v1::Pad& pad = op.pad();
  const TensorSpec& x = tensors.at("x");
  if (pad.has_value() && pad.mode() != v1::Pad::CONSTANT) {
    return Invalid("value is given, but mode is not CONSTANT");
  }
  ABSL_RETURN_IF_ERROR(ScalarOfType("value", pad.value(), x.dtype).status());
  ABSL_ASSIGN_OR_RETURN(const Shape counts, PaddingOf(pad, tensors));
  TensorSpec y = x;
  for (size_t end = 0; end < counts.size(); ++end) {
    const int64_t count = counts[end];
    const int64_t own = x.shape[end / 2];
    const int64_t needed = pad.mode() == v1::Pad::REFLECT ? count + 1 : 1;
    if (pad.mode() != v1::Pad::CONSTANT && count > 0 && own != kUnknownSize && own < needed) {
      return Invalid("to be padded by ", count, " in mode ", v1::Pad::Mode_Name(pad.mode()),
                     ", axis ", end / 2, " of x ", FormatShape(x.shape), " needs a size of ",
                     needed);
    }
    int64_t& size = y.shape[end / 2];
    size = size == kUnknownSize || count == kUnknownSize ? kUnknownSize : size + count;
  }
  return Outline{.outputs = {{"y", y}}};
}

void FillPad(const v1::Op& op, const NamedTensors& inputs, Tensor& y, Context& context) {
  const v1::Pad& pad = op.pad();
  const Tensor& x = inputs.at("x");
  if (pad.mode() == v1::Pad::CONSTANT) {
    CopyBroadcast(*ScalarOfType("value", pad.value(), y.dtype()), y, context.threads);
  }
  if (x.elements() == 0) return;
  const Shape counts = *PaddingOf(pad, SpecsOf(inputs));
  const Shape strides = StridesOf(y.shape());
  const auto bytes = static_cast<int64_t>(ElementSize(y.dtype()));
  // The block of y that is written so far. It grows to the whole of each axis in turn.
  Shape block = x.shape();
  std::byte* corner = y.mutable_bytes().data();
  for (size_t axis = 0; axis < block.size(); ++axis) {
    corner += counts[2 * axis] * strides[axis] * bytes;
  }
  Copy(AxesOf(block, StridesOf(block), strides), y.dtype(), x.bytes().data(), corner,
       context.threads);
  if (pad.mode() == v1::Pad::CONSTANT) return;
  const int64_t mirrored = pad.mode() == v1::Pad::REFLECT ? 1 : 0;
  for (size_t axis = 0; axis < block.size(); ++axis) {
    const int64_t step = strides[axis] * bytes;
    const auto extend = [&](int64_t edge, int64_t outward, int64_t count) {
      if (count == 0) return;
      Axes axes = AxesOf(block, strides, strides);
      axes[axis] = {count, -outward * mirrored * strides[axis], outward * strides[axis]};
      Copy(axes, y.dtype(), corner + (edge - outward * mirrored) * step,
           corner + (edge + outward) * step, context.threads);
    };
    extend(0, -1, counts[2 * axis]);
    extend(block[axis] - 1, 1, counts[2 * axis + 1]);
    corner -= counts[2 * axis] * step;
    block[axis] = y.shape()[axis];
  }
}

// The index in `padding` of the count before `axis`. Negative if it has none.
int PaddingIndex(const OpNode& node, int axis) {
  return node.op.pad().padding_size() - 2 * (std::ssize(node.x()) - axis);
}

std::optional<int> FollowUnpadded(const OpNode& node, std::string_view /*port*/, int axis,
                                  size_t /*output*/) {
  const int index = PaddingIndex(node, axis);
  const auto& padding = node.op.pad().padding();
  return AxisIf(
      index < 0 || (SizeLiteral(padding[index]) == 0 && SizeLiteral(padding[index + 1]) == 0),
      axis);
}

std::string PaddedSize(const OpNode& node, int axis) {
  const int index = PaddingIndex(node, axis);
  if (index < 0) return "";
  const auto& padding = node.op.pad().padding();
  return absl::StrCat("x[", axis, "] + (", padding[index], ") + (", padding[index + 1], ")");
}

void PadChannelsLast(v1::Op& op, int rank) {
  auto& padding = *op.mutable_pad()->mutable_padding();
  std::vector<std::string> counts(2 * rank - padding.size(), "0");
  counts.insert(counts.end(), padding.begin(), padding.end());
  std::rotate(counts.begin() + 2, counts.begin() + 4, counts.end());
  padding.Assign(counts.begin(), counts.end());
}

Ports SliceAssignPorts(const v1::Op& /*op*/) { return WithSizePorts({{"x"}, {"other"}}); }

int64_t AssignedStep(const v1::Op& op, int axis) {
  return op.slice_assign().steps().empty() ? 1 : op.slice_assign().steps(axis);
}

absl::StatusOr<Outline> InferSliceAssign(const v1::Op& op, const NamedSpecs& tensors,
                                         const OpLimits& /*limits*/) {
  const v1::SliceAssign& slice = op.slice_assign();
  const TensorSpec& x = tensors.at("x");
  const TensorSpec& other = tensors.at("other");
  if (other.dtype != x.dtype || other.rank() != x.rank()) {
    return Invalid("other is ", other, ", but must have the type and the rank of x, ", x);
  }
  if (slice.starts_size() != x.rank() ||
      (!slice.steps().empty() && slice.steps_size() != x.rank())) {
    return Invalid("starts, and steps if given, need a value for each axis of x ",
                   FormatShape(x.shape), ", but have ", slice.starts_size(), " and ",
                   slice.steps_size());
  }
  ABSL_ASSIGN_OR_RETURN(const Shape starts, EvaluateSizes("starts", slice.starts(), tensors));
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t step = AssignedStep(op, axis);
    if (step < 1) return Invalid("steps has ", step, ", but each must be at least 1");
    if (x.shape[axis] == kUnknownSize || starts[axis] == kUnknownSize) continue;
    const int64_t room = x.shape[axis] - starts[axis];
    if (room < 0 || other.shape[axis] > DivideUp(room, step)) {
      return Invalid("other ", FormatShape(other.shape), ", from index ", starts[axis],
                     " in steps of ", step, ", does not fit axis ", axis, " of x ",
                     FormatShape(x.shape));
    }
  }
  return Outline{.outputs = {{"y", x}}, .in_place = "x"};
}

void FillSliceAssign(const v1::Op& op, const NamedTensors& inputs, Tensor& y, Context& context) {
  const Tensor& other = inputs.at("other");
  CopyBroadcast(inputs.at("x"), y, context.threads);
  if (other.elements() == 0) return;
  const Shape starts = *EvaluateSizes("starts", op.slice_assign().starts(), SpecsOf(inputs));
  Shape strides = StridesOf(y.shape());
  std::byte* corner = y.mutable_bytes().data();
  for (int axis = 0; axis < y.spec().rank(); ++axis) {
    corner += starts[axis] * strides[axis] * ElementSize(y.dtype());
    strides[axis] *= std::min(AssignedStep(op, axis), y.shape()[axis]);
  }
  Copy(AxesOf(other.shape(), StridesOf(other.shape()), strides), y.dtype(), other.bytes().data(),
       corner, context.threads);
}

// A block as long as x can only start at 0.
std::optional<int> FollowWholeAxis(const OpNode& node, std::string_view /*port*/, int axis,
                                   size_t /*output*/) {
  return AxisIf(node.inputs.at("other")[axis] == node.x()[axis], axis);
}

std::string AssignedSize(const OpNode& /*node*/, int axis) { return absl::StrCat("x[", axis, "]"); }

const RegisteredOp kPad(v1::Op::kPad,
                        {.ports = XAndSizePorts,
                         .infer = InferPad,
                         .prepare = Prepare<FillPad>,
                         .axes = {.follow = FollowUnpadded, .size_expression = PaddedSize},
                         .rewrites = {.idle_if_alike = true,
                                      .channels_last = ChannelsLast::kByFunction,
                                      .put_channels_last = PadChannelsLast}});
const RegisteredOp kSliceAssign(v1::Op::kSliceAssign, {.ports = SliceAssignPorts,
                                                       .infer = InferSliceAssign,
                                                       .prepare = Prepare<FillSliceAssign>,
                                                       .axes = {.follow = FollowWholeAxis,
                                                                .size_expression = AssignedSize}});

}  // namespace
}  // namespace kiln::array
