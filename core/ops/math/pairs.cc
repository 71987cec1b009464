// The functions of two elements, but for add, sub, mul and div.

#include <algorithm>
#include <cmath>
#include <functional>
#include <span>

#include "core/ops/array/binary.h"
#include "core/ops/math/numbers.h"

namespace kiln::array {
namespace {

float FloatPower(float a, float b) { return b == 2 ? a * a : std::pow(a, b); }
float Angle(float a, float b) { return std::atan2(a, b); }
float Hypotenuse(float a, float b) { return std::hypot(a, b); }
float FloatRest(float a, float b) { return std::fmod(a, b); }

int64_t IntegerPower(int64_t base, int64_t exponent) {
  int64_t power = 1;
  for (; exponent > 0; exponent /= 2, base = Times(base, base)) {
    if (exponent % 2 == 1) power = Times(power, base);
  }
  return power;
}

// Dividing the least integer by -1 would trap.
int64_t IntegerQuotient(int64_t a, int64_t b) { return b == -1 ? Times(a, b) : a / b; }
int64_t IntegerRest(int64_t a, int64_t b) { return b == -1 ? 0 : a % b; }

template <auto kRest, typename T>
T WithSignOfDivisor(T a, T b) {
  const T rest = kRest(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

int64_t ShiftedLeft(int64_t a, int64_t b) { return a << b; }
int64_t ShiftedRight(int64_t a, int64_t b) { return a >> b; }
bool EitherButNotBoth(int64_t a, int64_t b) { return (a != 0) != (b != 0); }

absl::Status CheckDivisors(std::span<const int64_t> divisors) {
  if (std::ranges::count(divisors, 0) == 0) return absl::OkStatus();
  return Invalid("it divides an integer by 0");
}

absl::Status CheckExponents(std::span<const int64_t> exponents) {
  const int64_t least = std::ranges::min(exponents);
  if (least >= 0) return absl::OkStatus();
  return Invalid("an integer's exponent is ", least, ", but must not be negative");
}

absl::Status CheckShifts(std::span<const int64_t> shifts) {
  const auto [least, most] = std::ranges::minmax(shifts);
  if (least >= 0 && most < 64) return absl::OkStatus();
  return Invalid("a shift is ", least < 0 ? least : most, ", but must be from 0 to 63");
}

template <auto kFloats, auto kIntegers, auto kCheck = nullptr>
constexpr OpDefinition OnNumbers() {
  return Binary<BinaryOperator{.floats = CombineEach<kFloats, float, float>,
                               .integers = CombineEach<kIntegers, int64_t, int64_t>,
                               .check_right = kCheck}>();
}

template <auto kFunction>
constexpr OpDefinition OnFloats() {
  return Binary<BinaryOperator{.floats = CombineEach<kFunction, float, float>}>();
}

template <auto kFunction, auto kCheck = nullptr>
constexpr OpDefinition OnIntegers() {
  return Binary<BinaryOperator{.integers = CombineEach<kFunction, int64_t, int64_t>,
                               .check_right = kCheck}>();
}

template <auto kFunction>
constexpr OpDefinition Comparison() {
  return Binary<BinaryOperator{.test_floats = CombineEach<kFunction, float, uint8_t>,
                               .test_integers = CombineEach<kFunction, int64_t, uint8_t>}>();
}

template <auto kFunction>
constexpr OpDefinition Logic() {
  return Binary<BinaryOperator{.test_integers = CombineEach<kFunction, int64_t, uint8_t>,
                               .ignores_sign = true}>();
}

const RegisteredOp kPowf(v1::Op::kPowf, OnNumbers<FloatPower, IntegerPower, CheckExponents>());
const RegisteredOp kIntDiv(v1::Op::kIntDiv, OnIntegers<IntegerQuotient, CheckDivisors>());
const RegisteredOp kRemainder(v1::Op::kRemainder,
                              OnNumbers<WithSignOfDivisor<FloatRest, float>,
                                        WithSignOfDivisor<IntegerRest, int64_t>, CheckDivisors>());
const RegisteredOp kFmod(v1::Op::kFmod, OnNumbers<FloatRest, IntegerRest, CheckDivisors>());
const RegisteredOp kAtan2(v1::Op::kAtan2, OnFloats<Angle>());
const RegisteredOp kHypot(v1::Op::kHypot, OnFloats<Hypotenuse>());
const RegisteredOp kMaxPair(v1::Op::kMaxPair, OnNumbers<Greatest<float>, Greatest<int64_t>>());
const RegisteredOp kMinPair(v1::Op::kMinPair, OnNumbers<Least<float>, Least<int64_t>>());

const RegisteredOp kEqual(v1::Op::kEqual, Comparison<std::equal_to<>{}>());
const RegisteredOp kNotEqual(v1::Op::kNotEqual, Comparison<std::not_equal_to<>{}>());
const RegisteredOp kGreater(v1::Op::kGreater, Comparison<std::greater<>{}>());
const RegisteredOp kGreaterEqual(v1::Op::kGreaterEqual, Comparison<std::greater_equal<>{}>());
const RegisteredOp kLower(v1::Op::kLower, Comparison<std::less<>{}>());
const RegisteredOp kLowerEqual(v1::Op::kLowerEqual, Comparison<std::less_equal<>{}>());

const RegisteredOp kBoolAnd(v1::Op::kBoolAnd, Logic<std::logical_and<>{}>());
const RegisteredOp kBoolOr(v1::Op::kBoolOr, Logic<std::logical_or<>{}>());
const RegisteredOp kBoolXor(v1::Op::kBoolXor, Logic<EitherButNotBoth>());

const RegisteredOp kBitwiseAnd(v1::Op::kBitwiseAnd, OnIntegers<std::bit_and<>{}>());
const RegisteredOp kBitwiseOr(v1::Op::kBitwiseOr, OnIntegers<std::bit_or<>{}>());
const RegisteredOp kBitwiseXor(v1::Op::kBitwiseXor, OnIntegers<std::bit_xor<>{}>());
const RegisteredOp kBitwiseLeftShift(v1::Op::kBitwiseLeftShift,
                                     OnIntegers<ShiftedLeft, CheckShifts>());
const RegisteredOp kBitwiseRightShift(v1::Op::kBitwiseRightShift,
                                      OnIntegers<ShiftedRight, CheckShifts>());

}  // namespace
}  // namespace kiln::array
