// The functions of one element, but for the activations.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "absl/status/status_macros.h"
#include "core/ops/array/cast.h"
#include "core/ops/array/elementwise.h"
#include "core/ops/math/numbers.h"

namespace kiln::array {
namespace {

using FloatFunction = float (*)(float);

template <FloatFunction kFunction>
constexpr OpDefinition OfFloats() {
  return Elementwise<MapEach<kFunction>>();
}

template <typename T>
T Negated(T x) {
  if constexpr (std::is_integral_v<T>) {
    return Times<T>(x, -1);
  } else {
    return -x;
  }
}

int64_t IntegerMagnitude(int64_t x) { return x < 0 ? Negated(x) : x; }

// 0 for NaN, as in Burn and PyTorch.
template <typename T>
T SignOf(T x) {
  return x > 0 ? 1 : x < 0 ? -1 : 0;
}

float Reciprocal(float x) { return 1 / x; }
int64_t Complement(int64_t x) { return ~x; }

using MapIntegers = void (*)(const v1::Op& op, const int64_t* x, int64_t* y, int64_t count);

absl::StatusOr<Outline> InferOfNumbers(const v1::Op& op, const NamedSpecs& tensors,
                                       const OpLimits& limits) {
  const TensorSpec& x = tensors.at("x");
  ABSL_RETURN_IF_ERROR(CheckNumbers("x", x));
  if (IsFloat(x.dtype)) return InferElementwise(op, tensors, limits);
  return Outline{.outputs = {{"y", {DType::kInt64, x.shape}}}, .in_place = "x"};
}

absl::Status CheckNotFloat(const TensorSpec& x) {
  if (!IsFloat(x.dtype)) return absl::OkStatus();
  return Invalid("x is ", x.dtype, ", but must be BOOL or integers");
}

absl::StatusOr<Outline> InferOfIntegers(const v1::Op& op, const NamedSpecs& tensors,
                                        const OpLimits& limits) {
  ABSL_RETURN_IF_ERROR(CheckNotFloat(tensors.at("x")));
  return InferOfNumbers(op, tensors, limits);
}

template <MapFloats kFloats, MapIntegers kIntegers>
void FillOfNumbers(const v1::Op& op, const NamedTensors& inputs, Tensor& y, Context& context) {
  const Tensor& x = inputs.at("x");
  if (IsFloat(x.dtype())) return FillElementwise(kFloats, op, x, y, context);
  const bool wide = x.dtype() == DType::kInt64;
  if (!wide) CastElements(x, y, context.threads);
  int64_t* out = y.mutable_values<int64_t>().data();
  kIntegers(op, wide ? x.values<int64_t>().data() : out, out, y.elements());
}

template <MapFloats kFloats, MapIntegers kIntegers>
constexpr OpDefinition OfNumbers(decltype(OpDefinition::infer) infer = InferOfNumbers) {
  OpDefinition definition = Elementwise<kFloats>(infer);
  definition.prepare = Prepare<FillOfNumbers<kFloats, kIntegers>>;
  return definition;
}

absl::StatusOr<Outline> InferClamp(const v1::Op& op, const NamedSpecs& tensors,
                                   const OpLimits& limits) {
  const v1::Clamp& clamp = op.clamp();
  if (!clamp.has_min() && !clamp.has_max()) return Invalid("it needs min, max or both");
  if (std::isnan(clamp.min()) || std::isnan(clamp.max()) ||
      (clamp.has_min() && clamp.has_max() && clamp.min() > clamp.max())) {
    return Invalid("min and max must be numbers in that order, but are ", clamp.min(), " and ",
                   clamp.max());
  }
  if (!IsFloat(tensors.at("x").dtype)) {
    ABSL_RETURN_IF_ERROR(ScalarOfType("min", clamp.min(), DType::kInt64).status());
    ABSL_RETURN_IF_ERROR(ScalarOfType("max", clamp.max(), DType::kInt64).status());
  }
  return InferOfNumbers(op, tensors, limits);
}

template <typename T>
void MapClamp(const v1::Op& op, const T* x, T* y, int64_t count) {
  // Converting saturates, so an infinity becomes the limit of an integer type.
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const T least = Converted<T>(op.clamp().has_min() ? op.clamp().min() : -kInfinity);
  const T most = Converted<T>(op.clamp().has_max() ? op.clamp().max() : kInfinity);
  for (int64_t i = 0; i < count; ++i) y[i] = std::clamp(x[i], least, most);
}

// For an op that tests each element of x, which it reads in its WorkingType().
template <absl::Status (*kCheck)(const TensorSpec&)>
absl::StatusOr<Outline> InferTest(const v1::Op& /*op*/, const NamedSpecs& tensors,
                                  const OpLimits& /*limits*/) {
  const TensorSpec& x = tensors.at("x");
  ABSL_RETURN_IF_ERROR(kCheck(x));
  return Outline{.outputs = {{"y", {DType::kBool, x.shape}}},
                 .scratch_bytes = IsFloat(x.dtype) ? WideningBytes(x) : 0};
}

template <int kClass>
void FillIsOfClass(const v1::Op& /*op*/, const NamedTensors& inputs, Tensor& y, Context& context) {
  const Tensor x = Widened(inputs.at("x"), DType::kFp32, context);
  std::ranges::transform(x.values<float>(), y.mutable_values<uint8_t>().begin(),
                         [](float value) { return std::fpclassify(value) == kClass; });
}

void FillNot(const v1::Op& /*op*/, const NamedTensors& inputs, Tensor& y, Context& context) {
  CastElements(inputs.at("x"), y, context.threads);
  for (uint8_t& truth : y.mutable_values<uint8_t>()) truth ^= 1;
}

template <auto kCheck, Fill kFill>
constexpr OpDefinition Test() {
  return {.ports = OnlyX,
          .infer = InferTest<kCheck>,
          .prepare = Prepare<kFill>,
          .axes = {.follow = FollowEveryAxis},
          .rewrites = {.channels_last = ChannelsLast::kElementwise, .per_token = PerToken::kCheap}};
}

const RegisteredOp kNeg(v1::Op::kNeg,
                        OfNumbers<MapEach<Negated<float>>, MapEach<Negated<int64_t>>>());
const RegisteredOp kAbs(v1::Op::kAbs, OfNumbers<MapEach<fabsf>, MapEach<IntegerMagnitude>>());
const RegisteredOp kSign(v1::Op::kSign,
                         OfNumbers<MapEach<SignOf<float>>, MapEach<SignOf<int64_t>>>());
const RegisteredOp kClamp(v1::Op::kClamp,
                          OfNumbers<MapClamp<float>, MapClamp<int64_t>>(InferClamp));
const RegisteredOp kBitwiseNot(v1::Op::kBitwiseNot,
                               OfNumbers<nullptr, MapEach<Complement>>(InferOfIntegers));

const RegisteredOp kRecip(v1::Op::kRecip, OfFloats<Reciprocal>());
const RegisteredOp kSqrt(v1::Op::kSqrt, OfFloats<sqrtf>());
const RegisteredOp kExp(v1::Op::kExp, OfFloats<expf>());
const RegisteredOp kLog(v1::Op::kLog, OfFloats<logf>());
const RegisteredOp kLog1p(v1::Op::kLog1P, OfFloats<log1pf>());
const RegisteredOp kErf(v1::Op::kErf, OfFloats<erff>());
const RegisteredOp kSin(v1::Op::kSin, OfFloats<sinf>());
const RegisteredOp kCos(v1::Op::kCos, OfFloats<cosf>());
const RegisteredOp kTan(v1::Op::kTan, OfFloats<tanf>());
const RegisteredOp kSinh(v1::Op::kSinh, OfFloats<sinhf>());
const RegisteredOp kCosh(v1::Op::kCosh, OfFloats<coshf>());
const RegisteredOp kAsin(v1::Op::kAsin, OfFloats<asinf>());
const RegisteredOp kAcos(v1::Op::kAcos, OfFloats<acosf>());
const RegisteredOp kAtan(v1::Op::kAtan, OfFloats<atanf>());
const RegisteredOp kAsinh(v1::Op::kAsinh, OfFloats<asinhf>());
const RegisteredOp kAcosh(v1::Op::kAcosh, OfFloats<acoshf>());
const RegisteredOp kAtanh(v1::Op::kAtanh, OfFloats<atanhf>());
// In the default rounding mode, a half goes to the even neighbour.
const RegisteredOp kRound(v1::Op::kRound, OfFloats<nearbyintf>());
const RegisteredOp kFloor(v1::Op::kFloor, OfFloats<floorf>());
const RegisteredOp kCeil(v1::Op::kCeil, OfFloats<ceilf>());
const RegisteredOp kTrunc(v1::Op::kTrunc, OfFloats<truncf>());

const RegisteredOp kIsNan(v1::Op::kIsNan, Test<CheckFloat, FillIsOfClass<FP_NAN>>());
const RegisteredOp kIsInf(v1::Op::kIsInf, Test<CheckFloat, FillIsOfClass<FP_INFINITE>>());
const RegisteredOp kBoolNot(v1::Op::kBoolNot, Test<CheckNotFloat, FillNot>());

}  // namespace
}  // namespace kiln::array
