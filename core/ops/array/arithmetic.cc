// add, sub, mul and div, with NumPy's broadcasting.

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "core/ops/array/definition.h"
#include "core/ops/array/loops.h"
#include "core/ops/array/walk.h"
#include "core/ops/simd/as_fp32.h"
#include "core/tensor/convert.h"

namespace kiln::array {
namespace {

// What tells one of these ops from the others.
struct Operator {
  Operation floats;
  // Null if the result of two integers is a float.
  void (*integers)(Operand<uint64_t> a, Operand<uint64_t> b, uint64_t* y, int64_t count);
  // What it does to x, with the constant as the right operand and as the left. Null if that is not
  // affine.
  ChannelAffine (*affine)(double constant);
  ChannelAffine (*reversed_affine)(double constant);
};

// A scalar has no type of its own, so it counts as an integer if one holds it, which none does -0.
DType ScalarType(float scalar) {
  if (scalar == 0 && std::signbit(scalar)) return DType::kFp32;
  return std::trunc(scalar) == scalar && std::abs(scalar) < 0x1p63F ? DType::kInt64 : DType::kFp32;
}

// `weak` is for a weight or a scalar, which takes the type of an x that is a float.
DType ResultType(const Operator& operation, DType x, DType other, bool weak) {
  if (IsFloat(x)) return weak || !IsFloat(other) || other == x ? x : DType::kFp32;
  if (IsFloat(other)) return weak ? DType::kFp32 : other;
  return operation.integers == nullptr ? DType::kFp32 : DType::kInt64;
}

DType WorkingType(DType result) { return IsFloat(result) ? DType::kFp32 : DType::kInt64; }

// The type in which a weight is held.
DType HeldType(DType weight) { return IsFloat(weight) ? DType::kFp32 : weight; }

std::optional<Shape> Broadcast(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return Broadcast(b, a);
  Shape shape = a;
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& size = shape[a.size() - b.size() + i];
    if (b[i] == 1) continue;
    if (size == 1 || size == kUnknownSize) {
      size = b[i];
    } else if (!SizesMatch(size, b[i])) {
      return std::nullopt;
    }
  }
  return shape;
}

template <const Operator& kOperator>
absl::StatusOr<Outline> InferArithmetic(const v1::Op& op, const NamedSpecs& tensors,
                                        const OpLimits& /*limits*/) {
  const auto& attributes = AttributesAs<v1::Arithmetic>(op);
  const TensorSpec& x = tensors.at("x");
  const TensorSpec* sent = tensors.Find("other");
  const TensorSpec* weight = tensors.Find("weight");
  if (const size_t given = tensors.size() - 1 + (attributes.has_scalar() ? 1 : 0); given != 1) {
    return Invalid("it needs exactly one of other, weight and scalar, but has ", given);
  }
  for (const auto& [name, spec] : tensors) {
    if (spec.dtype == DType::kFp64 && name != "weight") {
      return Invalid(name, " is FP64, but must be FP32, BF16, FP16, BOOL or integers");
    }
  }
  TensorSpec other = {ScalarType(attributes.scalar()), {}};
  if (sent != nullptr) other = *sent;
  if (weight != nullptr) other = {HeldType(weight->dtype), weight->shape};
  std::optional<Shape> shape = Broadcast(x.shape, other.shape);
  if (!shape) {
    return Invalid("x ", FormatShape(x.shape), " and ", sent != nullptr ? "other " : "weight ",
                   FormatShape(other.shape), " do not broadcast");
  }
  const TensorSpec y{ResultType(kOperator, x.dtype, other.dtype, sent == nullptr),
                     *std::move(shape)};
  const DType working = WorkingType(y.dtype);
  Outline outline{
      .outputs = {{"y", y}},
      .scratch_bytes =
          WideningBytes(x, working) + WideningBytes(other, working) + WideningBytes(y, working),
      .prepared_bytes = weight == nullptr ? 0 : other.CheckedBytes().value_or(0),
  };
  if (x == y) {
    outline.in_place = "x";
  } else if (sent != nullptr && other == y) {
    outline.in_place = "other";
  }
  return outline;
}

// The walk over `y`, with a stride of 0 where an operand repeats.
Axes BroadcastAxes(const Shape& a, const Shape& b, const Shape& y) {
  Axes axes;
  for (const int64_t size : y) axes.push_back({size, 0, 0});
  for (const auto& [shape, member] : {std::pair(&a, &Axis::a), std::pair(&b, &Axis::b)}) {
    const Shape strides = StridesOf(*shape);
    for (size_t i = 0; i < shape->size(); ++i) {
      if ((*shape)[i] != 1) axes[y.size() - shape->size() + i].*member = strides[i];
    }
  }
  return Simplified(axes);
}

// Unsigned, so that an overflow wraps.
template <typename Formula>
void CombineIntegers(Operand<uint64_t> a, Operand<uint64_t> b, uint64_t* y, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t u = a.data[a.repeated ? 0 : i];
    const uint64_t v = b.data[b.repeated ? 0 : i];
    y[i] = Formula()(u, v);
  }
}

class ArithmeticKernel final : public Kernel {
 public:
  // `held` is the weight or the scalar, if there is one.
  ArithmeticKernel(const Operator& operation, bool reverse, Tensor held)
      : operation_(operation), reverse_(reverse), held_(std::move(held)) {}

  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                   Context& context) const override {
    Tensor& y = outputs[0].value;
    if (y.elements() == 0) return absl::OkStatus();
    const Tensor* other = inputs.Find("other");
    const DType working = WorkingType(y.dtype());
    Tensor a = Widened(inputs.at("x"), working, context);
    Tensor b = Widened(other != nullptr ? *other : held_, working, context);
    if (reverse_) std::swap(a, b);
    const Axes axes = BroadcastAxes(a.shape(), b.shape(), y.shape());
    const auto combine = [&]<typename T>(auto loop, T* out) {
      const T* left = a.values<T>().data();
      const T* right = b.values<T>().data();
      ForEachStretch(axes, 1, context.threads, [&](const Stretch& run) {
        loop(Operand<T>{left + run.a, axes.back().a == 0},
             Operand<T>{right + run.b, axes.back().b == 0}, out + run.index, run.count);
      });
    };
    if (working == DType::kInt64) {
      combine(operation_.integers, y.mutable_values<uint64_t>().data());
    } else {
      const auto floats = std::bind_front(LoopsForThisCpu().combine, operation_.floats);
      WriteFloats(y, context, [&](float* out) { combine(floats, out); });
    }
    return absl::OkStatus();
  }

 private:
  const Operator& operation_;
  const bool reverse_;
  const Tensor held_;
};

Tensor ScalarTensor(float scalar) {
  if (ScalarType(scalar) == DType::kFp32) return Tensor::CopyOf({DType::kFp32, {1}}, &scalar);
  const auto whole = static_cast<int64_t>(scalar);
  return Tensor::CopyOf({DType::kInt64, {1}}, &whole);
}

template <const Operator& kOperator>
absl::StatusOr<std::unique_ptr<Kernel>> PrepareArithmetic(const v1::Op& op,
                                                          const NamedTensors& weights,
                                                          Context& /*context*/) {
  const auto& attributes = AttributesAs<v1::Arithmetic>(op);
  const Tensor* weight = weights.Find("weight");
  return std::make_unique<ArithmeticKernel>(kOperator, attributes.reverse(),
                                            weight != nullptr
                                                ? Convert(*weight, HeldType(weight->dtype()))
                                                : ScalarTensor(attributes.scalar()));
}

Ports ArithmeticPorts(const v1::Op& /*op*/) {
  return {{"x"},
          {.name = "other", .optional = true},
          {.name = "weight", .optional = true, .weight = true}};
}

template <const Operator& kOperator>
auto AffineOf(const v1::Op& op) {
  return AttributesAs<v1::Arithmetic>(op).reverse() ? kOperator.reversed_affine : kOperator.affine;
}

// A weight must have one number, or one for each index of `axis`, and so leave the shape of x as it
// is.
template <const Operator& kOperator>
bool IsAffineArithmetic(const OpNode& node, int axis) {
  if (node.inputs.size() > 1 || AffineOf<kOperator>(node.op) == nullptr) return false;
  if (node.weights.empty()) return true;
  const SizeList weight = node.weights.at("weight");
  const int64_t skipped = std::ssize(node.x()) - std::ssize(weight);
  if (skipped < 0) return false;
  for (int64_t i = skipped; i < std::ssize(node.x()); ++i) {
    const int64_t size = weight[i - skipped];
    if (size != 1 && (i != axis || size != node.x()[i])) return false;
  }
  return true;
}

template <const Operator& kOperator>
std::vector<ChannelAffine> ArithmeticAffines(const v1::Op& op, const NamedTensors& weights,
                                             int64_t channels) {
  const float scalar = AttributesAs<v1::Arithmetic>(op).scalar();
  const std::span<const float> constants =
      weights.empty() ? std::span(&scalar, 1) : weights.at("weight").values<float>();
  const auto affine = AffineOf<kOperator>(op);
  std::vector<ChannelAffine> affines(channels);
  for (int64_t channel = 0; channel < channels; ++channel)
    affines[channel] = affine(constants[channel % constants.size()]);
  return affines;
}

template <const Operator& kOperator>
constexpr OpDefinition Arithmetic() {
  return {.ports = ArithmeticPorts,
          .infer = InferArithmetic<kOperator>,
          .prepare = PrepareArithmetic<kOperator>,
          .axes = {.follow = FollowEveryAxis, .broadcasts = true},
          .rewrites = {.adds = kOperator.floats == Operation::kAdd,
                       .is_affine = IsAffineArithmetic<kOperator>,
                       .affines = ArithmeticAffines<kOperator>,
                       .channels_last = ChannelsLast::kElementwise,
                       .per_token = PerToken::kCheap}};
}

ChannelAffine Plus(double constant) { return {1, constant}; }
ChannelAffine Minus(double constant) { return {1, -constant}; }
ChannelAffine SubtractedFrom(double constant) { return {-1, constant}; }
ChannelAffine MultipliedBy(double constant) { return {constant, 0}; }
ChannelAffine DividedBy(double constant) { return {1 / constant, 0}; }

constexpr Operator kSum = {Operation::kAdd, CombineIntegers<std::plus<>>, Plus, Plus};
constexpr Operator kDifference = {Operation::kSub, CombineIntegers<std::minus<>>, Minus,
                                  SubtractedFrom};
constexpr Operator kProduct = {Operation::kMul, CombineIntegers<std::multiplies<>>, MultipliedBy,
                               MultipliedBy};
constexpr Operator kQuotient = {Operation::kDiv, nullptr, DividedBy, nullptr};

const RegisteredOp kAdd(v1::Op::kAdd, Arithmetic<kSum>());
const RegisteredOp kSub(v1::Op::kSub, Arithmetic<kDifference>());
const RegisteredOp kMul(v1::Op::kMul, Arithmetic<kProduct>());
const RegisteredOp kDiv(v1::Op::kDiv, Arithmetic<kQuotient>());

}  // namespace
}  // namespace kiln::array
