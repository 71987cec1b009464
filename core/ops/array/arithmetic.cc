// add, sub, mul and div, with NumPy's broadcasting.

#include <functional>
#include <span>
#include <vector>

#include "core/ops/array/binary.h"
#include "core/ops/array/loops.h"

namespace kiln::array {
namespace {

// What tells one of these ops from the others.
struct Operator {
  BinaryOperator loops;
  bool adds;
  // What it does to x, with the constant as the right operand and as the left. Null if that is not
  // affine.
  ChannelAffine (*affine)(double constant);
  ChannelAffine (*reversed_affine)(double constant);
};

template <Operation kOperation>
void CombineFloats(Operand<float> a, Operand<float> b, float* y, int64_t count) {
  static const auto combine = LoopsForThisCpu().combine;
  combine(kOperation, a, b, y, count);
}

// Unsigned, so that an overflow wraps.
template <Operation kOperation, typename Formula>
// NOLINTNEXTLINE(google-readability-casting): it takes the template's argument for a cast.
constexpr BinaryOperator kWrapping = {.floats = CombineFloats<kOperation>,
                                      .integers = CombineEach<Formula{}, int64_t, int64_t>,
                                      .ignores_sign = true};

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
  OpDefinition definition = Binary<kOperator.loops>();
  definition.rewrites.adds = kOperator.adds;
  definition.rewrites.is_affine = IsAffineArithmetic<kOperator>;
  definition.rewrites.affines = ArithmeticAffines<kOperator>;
  return definition;
}

ChannelAffine AddedTo(double constant) { return {1, constant}; }
ChannelAffine Minus(double constant) { return {1, -constant}; }
ChannelAffine SubtractedFrom(double constant) { return {-1, constant}; }
ChannelAffine MultipliedBy(double constant) { return {constant, 0}; }
ChannelAffine DividedBy(double constant) { return {1 / constant, 0}; }

constexpr Operator kSum = {kWrapping<Operation::kAdd, std::plus<uint64_t>>, true, AddedTo, AddedTo};
constexpr Operator kDifference = {kWrapping<Operation::kSub, std::minus<uint64_t>>, false, Minus,
                                  SubtractedFrom};
constexpr Operator kProduct = {kWrapping<Operation::kMul, std::multiplies<uint64_t>>, false,
                               MultipliedBy, MultipliedBy};
constexpr Operator kQuotient = {
    {.floats = CombineFloats<Operation::kDiv>}, false, DividedBy, nullptr};

const RegisteredOp kAdd(v1::Op::kAdd, Arithmetic<kSum>());
const RegisteredOp kSub(v1::Op::kSub, Arithmetic<kDifference>());
const RegisteredOp kMul(v1::Op::kMul, Arithmetic<kProduct>());
const RegisteredOp kDiv(v1::Op::kDiv, Arithmetic<kQuotient>());

}  // namespace
}  // namespace kiln::array
