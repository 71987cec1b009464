// The ops that read no elements of any input: constant, full and arange.

#include <algorithm>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <utility>

#include "absl/numeric/int128.h"
#include "absl/status/status_macros.h"
#include "core/ops/array/cast.h"
#include "core/ops/array/definition.h"
#include "core/ops/array/walk.h"
#include "core/ops/simd/as_fp32.h"
#include "core/ops/size_expression.h"
#include "core/tensor/convert.h"

namespace kiln::array {
namespace {

class ConstantKernel final : public Kernel {
 public:
  explicit ConstantKernel(Tensor value) : value_(std::move(value)) {}

  absl::Status Run(const NamedTensors& /*inputs*/, NamedTensors& outputs,
                   Context& context) const override {
    CopyBroadcast(value_, outputs[0].value, context.threads);
    return absl::OkStatus();
  }

 private:
  const Tensor value_;
};

Ports ConstantPorts(const v1::Op& /*op*/) { return {{.name = "weight", .weight = true}}; }

absl::StatusOr<Outline> InferConstant(const v1::Op& /*op*/, const NamedSpecs& tensors,
                                      const OpLimits& /*limits*/) {
  const TensorSpec& weight = tensors.at("weight");
  return Outline{.outputs = {{"y", weight}}, .prepared_bytes = weight.CheckedBytes().value_or(0)};
}

absl::StatusOr<std::unique_ptr<Kernel>> PrepareConstant(const v1::Op& /*op*/,
                                                        const NamedTensors& weights,
                                                        Context& /*context*/) {
  const Tensor& weight = weights.at("weight");
  return std::make_unique<ConstantKernel>(Convert(weight, weight.dtype()));
}

Ports OnlySizePorts(const v1::Op& /*op*/) { return WithSizePorts({}); }

absl::StatusOr<Tensor> FullValue(const v1::Full& full, const NamedSpecs& tensors) {
  const DType dtype = DTypeFromNumber(full.dtype()).value_or(DType::kFp32);
  if (!full.has_value_of()) return ScalarOfType("value", full.value(), dtype);
  if (full.has_value()) return Invalid("value and value_of are both given");
  ABSL_ASSIGN_OR_RETURN(const std::optional<int64_t> value,
                        EvaluateNumber("value_of", full.value_of(), tensors));
  return ScalarOfType("value_of", value.value_or(0), dtype);
}

absl::StatusOr<Outline> InferFull(const v1::Op& op, const NamedSpecs& tensors,
                                  const OpLimits& /*limits*/) {
  ABSL_RETURN_IF_ERROR(CheckAxisCount("shape", op.full().shape_size()));
  ABSL_ASSIGN_OR_RETURN(const Tensor value, FullValue(op.full(), tensors));
  ABSL_ASSIGN_OR_RETURN(const Shape shape, EvaluateSizes("shape", op.full().shape(), tensors));
  return Outline{.outputs = {{"y", {value.dtype(), shape}}}};
}

void FillFull(const v1::Op& op, const NamedTensors& inputs, Tensor& y, Context& context) {
  CopyBroadcast(*FullValue(op.full(), SpecsOf(inputs)), y, context.threads);
}

std::string FullSize(const OpNode& node, int axis) { return node.op.full().shape(axis); }

Spread FullSpread(const OpNode& /*node*/, int /*axis*/) { return Spread::kCopies; }

std::string_view ArangeStart(const v1::Arange& range) {
  return range.has_start() ? range.start() : std::string_view("0");
}

int64_t ArangeStep(const v1::Arange& range) { return range.has_step() ? range.step() : 1; }

absl::StatusOr<Outline> InferArange(const v1::Op& op, const NamedSpecs& tensors,
                                    const OpLimits& /*limits*/) {
  const v1::Arange& range = op.arange();
  const int64_t step = ArangeStep(range);
  if (!range.has_end()) return Invalid("end is required");
  if (step == 0) return Invalid("step must not be 0");
  ABSL_ASSIGN_OR_RETURN(const auto start, EvaluateNumber("start", ArangeStart(range), tensors));
  ABSL_ASSIGN_OR_RETURN(const auto end, EvaluateNumber("end", range.end(), tensors));
  TensorSpec y = {DTypeFromNumber(range.dtype()).value_or(DType::kInt64), {kUnknownSize}};
  if (!start || !end) return Outline{.outputs = {{"y", y}}};
  if (step > 0 ? *end < *start : *end > *start) {
    return Invalid("a step of ", step, " does not lead from start, ", *start, ", to end, ", *end);
  }
  const absl::int128 count = (absl::int128(*end) - *start + step - (step > 0 ? 1 : -1)) / step;
  // The caller refuses a size that is too large.
  y.shape[0] = static_cast<int64_t>(std::min(count, absl::int128(1) << 62));
  if (count > 0) {
    const auto last = static_cast<int64_t>(*start + (count - 1) * step);
    ABSL_RETURN_IF_ERROR(ScalarOfType("start", *start, y.dtype).status());
    ABSL_RETURN_IF_ERROR(ScalarOfType("its last element", last, y.dtype).status());
  }
  return Outline{.outputs = {{"y", y}}, .scratch_bytes = WideningBytes(y, DType::kInt64)};
}

void FillArange(const v1::Op& op, const NamedTensors& inputs, Tensor& y, Context& context) {
  const bool direct = y.dtype() == DType::kInt64;
  Tensor integers = direct ? y : context.buffers.Allocate({DType::kInt64, y.shape()});
  // Unsigned, since the value after the last may overflow.
  uint64_t next = **EvaluateNumber("start", ArangeStart(op.arange()), SpecsOf(inputs));
  const int64_t step = ArangeStep(op.arange());
  for (uint64_t& value : integers.mutable_values<uint64_t>()) {
    value = std::exchange(next, next + step);
  }
  if (!direct) CastElements(integers, y, context.threads);
}

std::string ArangeSize(const OpNode& node, int /*axis*/) {
  const v1::Arange& range = node.op.arange();
  const int64_t step = ArangeStep(range);
  return step > 0 ? CountExpression(ArangeStart(range), range.end(), step) : "";
}

Spread ArangeSpread(const OpNode& node, int /*axis*/) {
  return SizeLiteral(ArangeStart(node.op.arange())) ? Spread::kPrefix : Spread::kOther;
}

const RegisteredOp kConstant(v1::Op::kConstant, {.ports = ConstantPorts,
                                                 .infer = InferConstant,
                                                 .prepare = PrepareConstant,
                                                 .axes = kMixesEveryAxis});
const RegisteredOp kFull(v1::Op::kFull, {.ports = OnlySizePorts,
                                         .infer = InferFull,
                                         .prepare = Prepare<FillFull>,
                                         .axes = {.follow = FollowNoAxis,
                                                  .size_expression = FullSize,
                                                  .spread = FullSpread}});
const RegisteredOp kArange(v1::Op::kArange, {.ports = OnlySizePorts,
                                             .infer = InferArange,
                                             .prepare = Prepare<FillArange>,
                                             .axes = {.follow = FollowNoAxis,
                                                      .size_expression = ArangeSize,
                                                      .spread = ArangeSpread}});

}  // namespace
}  // namespace kiln::array
