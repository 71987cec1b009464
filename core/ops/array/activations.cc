// The activations that a layer's `fusion` can also apply.

#include "core/ops/array/activations.h"

#include <cmath>

#include "absl/status/status_macros.h"
#include "core/ops/array/elementwise.h"

namespace kiln {
namespace array {
namespace {

template <v1::Activation::Kind kKind>
v1::Activation PlainActivation(const v1::Op& /*op*/) {
  v1::Activation activation;
  activation.set_kind(kKind);
  return activation;
}

v1::Activation GeluActivation(const v1::Op& op) {
  v1::Activation activation;
  activation.set_kind(op.gelu().approximate() ? v1::Activation::GELU_APPROXIMATE
                                              : v1::Activation::GELU);
  return activation;
}

v1::Activation LeakyActivation(const v1::Op& op) {
  v1::Activation activation;
  activation.set_kind(v1::Activation::LEAKY_RELU);
  if (op.leaky_relu().has_negative_slope())
    activation.set_negative_slope(op.leaky_relu().negative_slope());
  return activation;
}

template <auto kRead>
absl::StatusOr<Outline> InferActivation(const v1::Op& op, const NamedSpecs& tensors,
                                        const OpLimits& limits) {
  ABSL_ASSIGN_OR_RETURN(Outline outline, InferElementwise(op, tensors, limits));
  if (const float slope = LoopActivation(kRead(op)).slope; !std::isfinite(slope)) {
    return Invalid("negative_slope is ", slope, ", but must be finite");
  }
  return outline;
}

template <auto kRead>
void MapActivation(const v1::Op& op, const float* x, float* y, int64_t count) {
  ActivateAndFetch(LoopActivation(kRead(op)), x, y, count);
}

template <auto kRead>
constexpr OpDefinition Fusable() {
  OpDefinition definition = Elementwise<MapActivation<kRead>>(InferActivation<kRead>);
  definition.rewrites.activation = kRead;
  return definition;
}

const RegisteredOp kGelu(v1::Op::kGelu, Fusable<GeluActivation>());
const RegisteredOp kLeakyRelu(v1::Op::kLeakyRelu, Fusable<LeakyActivation>());
const RegisteredOp kRelu(v1::Op::kRelu, Fusable<PlainActivation<v1::Activation::RELU>>());
const RegisteredOp kSigmoid(v1::Op::kSigmoid, Fusable<PlainActivation<v1::Activation::SIGMOID>>());
const RegisteredOp kSilu(v1::Op::kSilu, Fusable<PlainActivation<v1::Activation::SILU>>());
const RegisteredOp kTanh(v1::Op::kTanh, Fusable<PlainActivation<v1::Activation::TANH>>());

}  // namespace
}  // namespace array

Activation LoopActivation(const v1::Activation& activation) {
  static_assert(int{Activation::kSigmoid} == int{v1::Activation::Kind_MAX});
  return {static_cast<Activation::Kind>(activation.kind()),
          activation.has_negative_slope() ? activation.negative_slope() : 0.01F};
}

std::optional<v1::Op> ActivationOp(const v1::Activation& activation) {
  v1::Op op;
  switch (LoopActivation(activation).kind) {
    case Activation::kIdentity:
      return std::nullopt;
    case Activation::kRelu:
      op.mutable_relu();
      break;
    case Activation::kLeakyRelu:
      op.mutable_leaky_relu();
      if (activation.has_negative_slope())
        op.mutable_leaky_relu()->set_negative_slope(activation.negative_slope());
      break;
    case Activation::kGelu:
      op.mutable_gelu()->set_approximate(false);
      break;
    case Activation::kGeluApproximate:
      op.mutable_gelu()->set_approximate(true);
      break;
    case Activation::kSilu:
      op.mutable_silu();
      break;
    case Activation::kTanh:
      op.mutable_tanh();
      break;
    case Activation::kSigmoid:
      op.mutable_sigmoid();
      break;
  }
  return op;
}

}  // namespace kiln
