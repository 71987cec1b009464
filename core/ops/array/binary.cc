#include "core/ops/array/binary.h"

#include <cmath>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "core/ops/array/walk.h"
#include "core/ops/simd/as_fp32.h"
#include "core/tensor/convert.h"

namespace kiln::array {
namespace {

// A scalar has no type of its own, so it counts as an integer if one holds it, which none does -0.
DType ScalarType(float scalar) {
  if (scalar == 0 && std::signbit(scalar)) return DType::kFp32;
  return std::trunc(scalar) == scalar && std::abs(scalar) < 0x1p63F ? DType::kInt64 : DType::kFp32;
}

// The type in which the operands are combined.
DType OperandType(const BinaryOperator& operation, DType x, DType other) {
  const bool takes_integers = operation.integers != nullptr || operation.test_integers != nullptr;
  return IsFloat(x) || IsFloat(other) || !takes_integers ? DType::kFp32 : DType::kInt64;
}

// `weak` is for a weight or a scalar, which takes the type of an x that is a float.
DType ResultType(const BinaryOperator& operation, DType x, DType other, bool weak) {
  if (operation.test_integers != nullptr) return DType::kBool;
  if (IsFloat(x)) return weak || !IsFloat(other) || other == x ? x : DType::kFp32;
  if (IsFloat(other)) return weak ? DType::kFp32 : other;
  return OperandType(operation, x, other);
}

// The type in which a weight is held.
DType HeldType(DType weight) { return IsFloat(weight) ? DType::kFp32 : weight; }

absl::Status CheckOperand(const BinaryOperator& operation, std::string_view name, DType dtype,
                          DType working) {
  if (dtype == DType::kFp64) {
    return Invalid(name, " is FP64, but must be FP32, BF16, FP16, BOOL or integers");
  }
  if (IsFloat(dtype) && operation.floats == nullptr && operation.test_floats == nullptr) {
    return Invalid(name, " is ", dtype, ", but must be BOOL or integers");
  }
  if (dtype == DType::kUint64 && working == DType::kInt64 && !operation.ignores_sign) {
    return Invalid(name, " is UINT64, but must have a type that INT64 holds");
  }
  return absl::OkStatus();
}

class BinaryKernel final : public Kernel {
 public:
  // `held` is the weight or the scalar, if there is one.
  BinaryKernel(const BinaryOperator& operation, bool reverse, Tensor held)
      : operation_(operation), reverse_(reverse), held_(std::move(held)) {}

  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                   Context& context) const override {
    Tensor& y = outputs[0].value;
    if (y.elements() == 0) return absl::OkStatus();
    const Tensor& x = inputs.at("x");
    const Tensor& other = inputs.contains("other") ? inputs.at("other") : held_;
    const DType working = OperandType(operation_, x.dtype(), other.dtype());
    Tensor a = Widened(x, working, context);
    Tensor b = Widened(other, working, context);
    if (reverse_) std::swap(a, b);
    const Axes axes = BroadcastAxes(a.shape(), b.shape(), y.shape());
    const auto combine = [&]<typename In, typename Out>(Combine<In, Out> loop, Out* out) {
      const In* left = a.values<In>().data();
      const In* right = b.values<In>().data();
      ForEachStretch(axes, 1, context.threads, [&](const Stretch& run) {
        loop({left + run.a, axes.back().a == 0}, {right + run.b, axes.back().b == 0},
             out + run.index, run.count);
      });
    };
    if (IsFloat(y.dtype())) {
      WriteFloats(y, context, [&](float* out) { combine(operation_.floats, out); });
    } else if (working == DType::kFp32) {
      combine(operation_.test_floats, y.mutable_values<uint8_t>().data());
    } else if (y.dtype() == DType::kBool) {
      combine(operation_.test_integers, y.mutable_values<uint8_t>().data());
    } else {
      if (operation_.check_right != nullptr) {
        ABSL_RETURN_IF_ERROR(operation_.check_right(b.values<int64_t>()));
      }
      combine(operation_.integers, y.mutable_values<int64_t>().data());
    }
    return absl::OkStatus();
  }

 private:
  const BinaryOperator operation_;
  const bool reverse_;
  const Tensor held_;
};

Tensor ScalarTensor(float scalar) {
  if (ScalarType(scalar) == DType::kFp32) return Tensor::CopyOf({DType::kFp32, {1}}, &scalar);
  const auto whole = static_cast<int64_t>(scalar);
  return Tensor::CopyOf({DType::kInt64, {1}}, &whole);
}

}  // namespace

Ports BinaryPorts(const v1::Op& /*op*/) {
  return {{"x"},
          {.name = "other", .optional = true},
          {.name = "weight", .optional = true, .weight = true}};
}

absl::StatusOr<Outline> InferBinary(const BinaryOperator& operation, const v1::Op& op,
                                    const NamedSpecs& tensors) {
  const auto& attributes = AttributesAs<v1::Arithmetic>(op);
  const TensorSpec& x = tensors.at("x");
  const TensorSpec* sent = tensors.Find("other");
  const TensorSpec* weight = tensors.Find("weight");
  if (const size_t given = tensors.size() - 1 + (attributes.has_scalar() ? 1 : 0); given != 1) {
    return Invalid("it needs exactly one of other, weight and scalar, but has ", given);
  }
  TensorSpec other = {ScalarType(attributes.scalar()), {}};
  if (sent != nullptr) other = *sent;
  if (weight != nullptr) other = {HeldType(weight->dtype), weight->shape};
  const std::string_view name = sent != nullptr ? "other" : weight != nullptr ? "weight" : "scalar";
  const DType working = OperandType(operation, x.dtype, other.dtype);
  ABSL_RETURN_IF_ERROR(CheckOperand(operation, "x", x.dtype, working));
  ABSL_RETURN_IF_ERROR(CheckOperand(operation, name, other.dtype, working));
  std::optional<Shape> shape = Broadcast(x.shape, other.shape);
  if (!shape) {
    return Invalid("x ", FormatShape(x.shape), " and ", name, " ", FormatShape(other.shape),
                   " do not broadcast");
  }
  const TensorSpec y{ResultType(operation, x.dtype, other.dtype, sent == nullptr),
                     *std::move(shape)};
  Outline outline{
      .outputs = {{"y", y}},
      .scratch_bytes = WideningBytes(x, working) + WideningBytes(other, working) +
                       (IsFloat(y.dtype) ? WideningBytes(y) : 0),
      .prepared_bytes = weight == nullptr ? 0 : other.CheckedBytes().value_or(0),
  };
  if (x == y) {
    outline.in_place = "x";
  } else if (sent != nullptr && other == y) {
    outline.in_place = "other";
  }
  return outline;
}

std::unique_ptr<Kernel> PrepareBinary(const BinaryOperator& operation, const v1::Op& op,
                                      const NamedTensors& weights) {
  const auto& attributes = AttributesAs<v1::Arithmetic>(op);
  const Tensor* weight = weights.Find("weight");
  return std::make_unique<BinaryKernel>(operation, attributes.reverse(),
                                        weight != nullptr
                                            ? Convert(*weight, HeldType(weight->dtype()))
                                            : ScalarTensor(attributes.scalar()));
}

}  // namespace kiln::array
