// Arithmetic on vectors of floats. Highway includes this once for each instruction set.
//
// Every function here gives a NaN for a NaN, where Highway's own Exp() gives 0.

#if defined(KILN_SIMD_MATH) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_SIMD_MATH
#undef KILN_SIMD_MATH
#else
#define KILN_SIMD_MATH
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
using Floats = hn::Vec<Tag>;
inline constexpr Tag kTag;
inline constexpr int64_t kLanes = hn::MaxLanes(kTag);
inline constexpr float kLog2E = std::numbers::log2e_v<float>;

HWY_INLINE Floats All(float value) { return hn::Set(kTag, value); }

// These two take a whole vector if so many are `left`.
HWY_INLINE Floats LoadUpTo(const float* from, int64_t left) {
  return HWY_LIKELY(left >= kLanes) ? hn::LoadU(kTag, from) : hn::LoadN(kTag, from, left);
}

HWY_INLINE void StoreUpTo(Floats values, float* to, int64_t left) {
  if (HWY_LIKELY(left >= kLanes)) return hn::StoreU(values, kTag, to);
  hn::StoreN(values, kTag, to, left);
}

// Asks for what lies a page beyond `at`, since the CPU's own prefetcher stops at the end of one.
HWY_INLINE void FetchAhead(const float* at) { __builtin_prefetch(at + 1024); }

// The coefficients go from the highest power down.
template <typename... Rest>
HWY_INLINE Floats Polynomial(Floats x, float highest, Rest... rest) {
  Floats sum = All(highest);
  ((sum = hn::MulAdd(sum, x, All(rest))), ...);
  return sum;
}

// Adding this rounds a number from -127 to 128, and leaves in the low bits the exponent field of 2
// to that power.
inline constexpr float kRounder = 0x1.8p23F + 127;

// 2^(n + rest * unit) to 2e-7, where `rounded` is n + kRounder and |rest * unit| <= 1/2. It is 0
// for n = -127 and infinite for n = 128.
HWY_INLINE Floats PowerOfTwo(Floats rounded, Floats rest, double unit) {
  const Floats power =
      hn::BitCast(kTag, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Tag>(), rounded)));
  const double square = unit * unit;
  return hn::Mul(
      power, Polynomial(rest, 0.001326475 * square * square * unit, 0.00967152064 * square * square,
                        0.0555073376 * square * unit, 0.24022242 * square, 0.693146978 * unit, 1));
}

// For x in [-127, 128].
HWY_INLINE Floats Exp2InRange(Floats x) {
  const Floats rounded = hn::Add(x, All(kRounder));
  return PowerOfTwo(rounded, hn::Sub(x, hn::Sub(rounded, All(kRounder))), 1);
}

// For x <= 0. Here and below, a NaN survives Min() and Max() by being their second operand.
HWY_INLINE Floats Exp2(Floats x) { return Exp2InRange(hn::Max(All(-127), x)); }

// e^(factor * x), for factor * x in [-88, 89]. It is 0 at the one end and infinite at the other.
// `factor` is a power of two, or the negative of one.
HWY_INLINE Floats ExpInRange(Floats x, float factor) {
  const Floats rounded = hn::MulAdd(x, All(factor * kLog2E), All(kRounder));
  const Floats n = hn::Sub(rounded, All(kRounder));
  // x - n ln(2) / factor. Without a fused multiply-add, only a short ln(2) gives an exact product.
  constexpr float kLn2 = HWY_NATIVE_FMA ? std::numbers::ln2_v<float> : 0.693359375F;
  Floats rest = hn::MulAdd(n, All(-kLn2 / factor), x);
  if (!HWY_NATIVE_FMA) rest = hn::MulAdd(n, All((kLn2 - std::numbers::ln2) / factor), rest);
  return PowerOfTwo(rounded, rest, factor * std::numbers::log2e);
}

// For x <= 0.
HWY_INLINE Floats Exp(Floats x) { return ExpInRange(hn::Max(All(-88), x), 1); }

// top / (1 + e^(factor * x)).
HWY_INLINE Floats OverOnePlusExp(Floats top, Floats x, float factor) {
  const float low = (factor > 0 ? -88 : 89) / factor;
  const float high = (factor > 0 ? 89 : -88) / factor;
  return hn::Div(top,
                 hn::Add(All(1), ExpInRange(hn::Max(All(low), hn::Min(All(high), x)), factor)));
}

HWY_INLINE Floats Sigmoid(Floats x) { return OverOnePlusExp(All(1), x, -1); }

HWY_INLINE Floats Silu(Floats x) { return OverOnePlusExp(x, x, -1); }

HWY_INLINE Floats Tanh(Floats x) {
  const Floats far = hn::Sub(All(1), OverOnePlusExp(All(2), x, 2));
  // That cancels near 0, where a minimax fit takes over.
  const Floats square = hn::Mul(x, x);
  const Floats near = hn::Mul(x, Polynomial(square, 0.12876398F, -0.333245705F, 1.0F));
  return hn::IfThenElse(hn::Lt(square, All(1.0F / 16)), near, far);
}

// x * P(Z < x). The polynomial is a minimax fit of log2 P(Z < -|x|), to 2e-7. Beyond 6, where it
// does not hold, that tail is taken as 0.
HWY_INLINE Floats Gelu(Floats x) {
  const Floats size = hn::Abs(x);
  const Floats tail = hn::IfThenElseZero(
      hn::Lt(size, All(6)),
      Exp2InRange(Polynomial(size, 2.38629075e-05F, -0.000689351677F, 0.00782353381F,
                             -0.0530277031F, -0.459041496F, -1.15112185F, -1.0F)));
  return hn::Mul(x, hn::IfNegativeThenElse(x, tail, hn::Sub(All(1), tail)));
}

// x * (1 + tanh(u)) / 2 is x / (1 + e^-2u).
HWY_INLINE Floats GeluApproximate(Floats x) {
  constexpr float kFactor = -2 * kLog2E * 0.7978845608F;
  const Floats power = hn::Mul(x, Polynomial(hn::Mul(x, x), kFactor * 0.044715F, kFactor));
  return hn::Div(x, hn::Add(All(1), Exp2(hn::Min(All(128), power))));
}

}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
