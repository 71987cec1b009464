// The activations that no layer fuses. Each comparison is written so that NaN stays NaN.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "absl/status/status_macros.h"
#include "core/ops/array/elementwise.h"

namespace kiln::array {
namespace {

float Given(bool has, float value, float otherwise) { return has ? value : otherwise; }

float LogOnePlusExp(float x) { return std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x))); }

float Selu(float x) {
  constexpr float kAlpha = 1.6732632423543772F;
  constexpr float kScale = 1.0507009873554805F;
  return kScale * (x > 0 ? x : kAlpha * std::expm1(x));
}
float Mish(float x) { return x * std::tanh(LogOnePlusExp(x)); }
float Softsign(float x) { return x / (1 + std::abs(x)); }
float LogSigmoid(float x) { return -LogOnePlusExp(-x); }
float HardSwish(float x) { return x * std::clamp(x / 6 + 0.5F, 0.0F, 1.0F); }
float Relu6(float x) { return std::clamp(x, 0.0F, 6.0F); }
float Tanhshrink(float x) { return x - std::tanh(x); }

// Each of these returns the function that the op's attributes choose.
auto EluOf(const v1::Op& op) {
  const auto& elu = AttributesAs<v1::Elu>(op);
  const float alpha = Given(elu.has_alpha(), elu.alpha(), 1);
  const float divisor = op.has_celu() ? alpha : 1;
  return [=](float x) { return x > 0 ? x : alpha * std::expm1(x / divisor); };
}

auto SoftplusOf(const v1::Op& op) {
  const v1::Softplus& softplus = op.softplus();
  const float beta = Given(softplus.has_beta(), softplus.beta(), 1);
  const float threshold = Given(softplus.has_threshold(), softplus.threshold(), 20);
  return [=](float x) { return beta * x > threshold ? x : LogOnePlusExp(beta * x) / beta; };
}

auto HardSigmoidOf(const v1::Op& op) {
  const v1::HardSigmoid& line = op.hard_sigmoid();
  const float alpha = Given(line.has_alpha(), line.alpha(), 0.2F);
  const float beta = Given(line.has_beta(), line.beta(), 0.5F);
  return [=](float x) { return std::clamp(alpha * x + beta, 0.0F, 1.0F); };
}

float HardtanhMin(const v1::Hardtanh& range) {
  return Given(range.has_min_val(), range.min_val(), -1);
}
float HardtanhMax(const v1::Hardtanh& range) {
  return Given(range.has_max_val(), range.max_val(), 1);
}

auto HardtanhOf(const v1::Op& op) {
  return [least = HardtanhMin(op.hardtanh()), most = HardtanhMax(op.hardtanh())](float x) {
    return std::clamp(x, least, most);
  };
}

auto Shrinking(float lambda, float bias) {
  return [=](float x) { return std::abs(x) <= lambda ? 0 : x > 0 ? x - bias : x + bias; };
}

auto HardOrSoftShrinkOf(const v1::Op& op) {
  const auto& shrink = AttributesAs<v1::HardShrink>(op);
  const float lambda = Given(shrink.has_lambda(), shrink.lambda(), 0.5F);
  return Shrinking(lambda, op.has_soft_shrink() ? lambda : 0);
}

auto ShrinkOf(const v1::Op& op) {
  const v1::Shrink& shrink = op.shrink();
  return Shrinking(Given(shrink.has_lambda(), shrink.lambda(), 0.5F),
                   Given(shrink.has_bias(), shrink.bias(), 0.5F));
}

auto Thresholding(float threshold, float value) {
  return [=](float x) { return x <= threshold ? value : x; };
}

auto ThresholdedReluOf(const v1::Op& op) {
  const v1::ThresholdedRelu& relu = op.thresholded_relu();
  return Thresholding(Given(relu.has_alpha(), relu.alpha(), 1), 0);
}

auto ThresholdOf(const v1::Op& op) {
  return Thresholding(op.threshold().threshold(), op.threshold().value());
}

// Every attribute of these ops is a float.
absl::Status CheckNoneIsNan(const google::protobuf::Message& attributes) {
  const auto& descriptor = *attributes.GetDescriptor();
  for (int i = 0; i < descriptor.field_count(); ++i) {
    if (!std::isnan(attributes.GetReflection()->GetFloat(attributes, descriptor.field(i))))
      continue;
    return Invalid(descriptor.field(i)->name(), " must be a number, but is NaN");
  }
  return absl::OkStatus();
}

absl::StatusOr<Outline> InferTunable(const v1::Op& op, const NamedSpecs& tensors,
                                     const OpLimits& limits) {
  ABSL_RETURN_IF_ERROR(CheckNoneIsNan(AttributesOf(op)));
  if (op.celu().has_alpha() && op.celu().alpha() == 0) return Invalid("alpha must not be 0");
  if (op.softplus().has_beta() && op.softplus().beta() == 0) return Invalid("beta must not be 0");
  if (HardtanhMin(op.hardtanh()) > HardtanhMax(op.hardtanh())) {
    return Invalid("min_val is ", HardtanhMin(op.hardtanh()), ", which is above max_val, ",
                   HardtanhMax(op.hardtanh()));
  }
  if (std::min({op.hard_shrink().lambda(), op.soft_shrink().lambda(), op.shrink().lambda()}) < 0) {
    return Invalid("lambda must not be negative");
  }
  if (op.has_threshold() && (!op.threshold().has_threshold() || !op.threshold().has_value())) {
    return Invalid("threshold and value are required");
  }
  return InferElementwise(op, tensors, limits);
}

template <auto kFunctionOf>
void MapTunable(const v1::Op& op, const float* x, float* y, int64_t count) {
  std::transform(x, x + count, y, kFunctionOf(op));
}

template <auto kFunctionOf>
constexpr OpDefinition Tunable() {
  return Elementwise<MapTunable<kFunctionOf>>(InferTunable);
}

const RegisteredOp kSelu(v1::Op::kSelu, Elementwise<MapEach<Selu>>());
const RegisteredOp kMish(v1::Op::kMish, Elementwise<MapEach<Mish>>());
const RegisteredOp kSoftsign(v1::Op::kSoftsign, Elementwise<MapEach<Softsign>>());
const RegisteredOp kLogSigmoid(v1::Op::kLogSigmoid, Elementwise<MapEach<LogSigmoid>>());
const RegisteredOp kHardSwish(v1::Op::kHardSwish, Elementwise<MapEach<HardSwish>>());
const RegisteredOp kRelu6(v1::Op::kRelu6, Elementwise<MapEach<Relu6>>());
const RegisteredOp kTanhshrink(v1::Op::kTanhshrink, Elementwise<MapEach<Tanhshrink>>());

const RegisteredOp kElu(v1::Op::kElu, Tunable<EluOf>());
const RegisteredOp kCelu(v1::Op::kCelu, Tunable<EluOf>());
const RegisteredOp kSoftplus(v1::Op::kSoftplus, Tunable<SoftplusOf>());
const RegisteredOp kHardSigmoid(v1::Op::kHardSigmoid, Tunable<HardSigmoidOf>());
const RegisteredOp kHardtanh(v1::Op::kHardtanh, Tunable<HardtanhOf>());
const RegisteredOp kHardShrink(v1::Op::kHardShrink, Tunable<HardOrSoftShrinkOf>());
const RegisteredOp kSoftShrink(v1::Op::kSoftShrink, Tunable<HardOrSoftShrinkOf>());
const RegisteredOp kShrink(v1::Op::kShrink, Tunable<ShrinkOf>());
const RegisteredOp kThresholdedRelu(v1::Op::kThresholdedRelu, Tunable<ThresholdedReluOf>());
const RegisteredOp kThreshold(v1::Op::kThreshold, Tunable<ThresholdOf>());

}  // namespace
}  // namespace kiln::array
