// y = mask ? other : x, with NumPy's broadcasting.

#include <cstdint>
#include <optional>

#include "absl/status/status_macros.h"
#include "core/ops/array/cast.h"
#include "core/ops/array/definition.h"
#include "core/ops/array/walk.h"
#include "core/ops/simd/as_fp32.h"

namespace kiln::array {
namespace {

Ports WherePorts(const v1::Op& /*op*/) {
  return {{"x"}, {"mask"}, {.name = "other", .optional = true}};
}

absl::StatusOr<Outline> InferWhere(const v1::Op& op, const NamedSpecs& tensors,
                                   const OpLimits& /*limits*/) {
  const TensorSpec& x = tensors.at("x");
  const TensorSpec& mask = tensors.at("mask");
  const TensorSpec* other = tensors.Find("other");
  if ((other != nullptr) == op.where().has_scalar()) {
    return Invalid("it needs exactly one of other and scalar");
  }
  if (IsFloat(mask.dtype)) return Invalid("mask is ", mask, ", but must be BOOL or integers");
  if (other != nullptr && other->dtype != x.dtype) {
    return Invalid("other is ", other->dtype, ", but x is ", x.dtype);
  }
  ABSL_RETURN_IF_ERROR(ScalarOfType("scalar", op.where().scalar(), x.dtype).status());
  std::optional<Shape> shape = Broadcast(x.shape, mask.shape);
  if (shape && other != nullptr) shape = Broadcast(*shape, other->shape);
  if (!shape) {
    return Invalid("x ", FormatShape(x.shape), " and mask ", FormatShape(mask.shape),
                   other == nullptr ? "" : " and other " + FormatShape(other->shape),
                   " do not broadcast");
  }
  return Outline{.outputs = {{"y", {x.dtype, *shape}}},
                 .in_place = *shape == x.shape ? "x" : "",
                 .scratch_bytes = WideningBytes(mask, DType::kBool)};
}

void FillWhere(const v1::Op& op, const NamedTensors& inputs, Tensor& y, Context& context) {
  Tensor mask = inputs.at("mask");
  if (mask.dtype() != DType::kBool) {
    mask = context.buffers.Allocate({DType::kBool, mask.shape()});
    CastElements(inputs.at("mask"), mask, context.threads);
  }
  const Tensor other = inputs.contains("other")
                           ? inputs.at("other")
                           : *ScalarOfType("scalar", op.where().scalar(), y.dtype());
  CopyBroadcast(inputs.at("x"), y, context.threads);
  const Axes axes = BroadcastAxes(mask.shape(), other.shape(), y.shape());
  const Axis last = axes.back();
  WithElementBits(y.dtype(), [&]<typename T>(T /*zero*/) {
    const uint8_t* chosen = mask.values<uint8_t>().data();
    const T* from = other.values<T>().data();
    T* to = y.mutable_values<T>().data();
    ForEachStretch(axes, 1, context.threads, [&](const Stretch& run) {
      for (int64_t i = 0; i < run.count; ++i) {
        if (chosen[run.a + i * last.a] != 0) to[run.index + i] = from[run.b + i * last.b];
      }
    });
  });
}

const RegisteredOp kWhere(v1::Op::kWhere, {.ports = WherePorts,
                                           .infer = InferWhere,
                                           .prepare = Prepare<FillWhere>,
                                           .axes = {.follow = FollowEveryAxis, .broadcasts = true},
                                           .rewrites = {.channels_last = ChannelsLast::kElementwise,
                                                        .per_token = PerToken::kCheap}});

}  // namespace
}  // namespace kiln::array
