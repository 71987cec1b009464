// Arithmetic on vectors of floats. Highway includes this once for each instruction set.

#if defined(KILN_DENSE_VECTOR_MATH) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_DENSE_VECTOR_MATH
#undef KILN_DENSE_VECTOR_MATH
#else
#define KILN_DENSE_VECTOR_MATH
#endif

#include <hwy/highway.h>

#include <numbers>

#include "core/ops/dense/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::dense::HWY_NAMESPACE {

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

// The coefficients go from the highest power down.
template <typename... Rest>
HWY_INLINE Floats Polynomial(Floats x, float highest, Rest... rest) {
  Floats sum = All(highest);
  ((sum = hn::MulAdd(sum, x, All(rest))), ...);
  return sum;
}

// 2^x to 2e-7, for x in [-127, 128]. It is 0 at the one end and infinite at the other.
HWY_INLINE Floats Exp2InRange(Floats x) {
  // Adding this rounds x, and leaves in the low bits the exponent field of 2 to that power.
  const Floats rounder = All(0x1.8p23F + 127);
  const Floats rounded = hn::Add(x, rounder);
  const Floats power =
      hn::BitCast(kTag, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Tag>(), rounded)));
  const Floats fraction = hn::Sub(x, hn::Sub(rounded, rounder));
  return hn::Mul(power, Polynomial(fraction, 0.001326475F, 0.00967152064F, 0.0555073376F,
                                   0.24022242F, 0.693146978F, 1.0F));
}

// For x <= 0. Here and below, a NaN survives Min() and Max() by being their second operand.
HWY_INLINE Floats Exp2(Floats x) { return Exp2InRange(hn::Max(All(-127), x)); }

// top / (1 + 2^x).
HWY_INLINE Floats OverOnePlusExp2(Floats top, Floats x) {
  return hn::Div(top, hn::Add(All(1), Exp2(hn::Min(All(128), x))));
}

HWY_INLINE Floats Sigmoid(Floats x) { return OverOnePlusExp2(All(1), hn::Mul(x, All(-kLog2E))); }

HWY_INLINE Floats Tanh(Floats x) {
  const Floats far = hn::Sub(All(1), OverOnePlusExp2(All(2), hn::Mul(x, All(2 * kLog2E))));
  // That cancels near 0.
  const Floats square = hn::Mul(x, x);
  const Floats near = hn::Mul(x, Polynomial(square, 2.0F / 15, -1.0F / 3, 1.0F));
  return hn::IfThenElse(hn::Lt(square, All(1.0F / 64)), near, far);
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
  return OverOnePlusExp2(x, hn::Mul(x, Polynomial(hn::Mul(x, x), kFactor * 0.044715F, kFactor)));
}

// c [rows, width] = a [rows, depth] * b [depth, width], or += if `add`.
struct Product {
  const float* a;
  int64_t a_pitch;
  int64_t a_step;  // Between the elements of a row.
  const float* b;  // Its rows are kPanel apart, and aligned.
  float* c;        // Its rows are aligned.
  int64_t c_pitch;
  int64_t depth;
  bool add;
};

// The part of `product` that stays in registers.
template <int Rows, int Vectors>
HWY_INLINE void MultiplyBlock(const Product& product, int64_t row, int64_t column) {
  const int64_t a_pitch = product.a_pitch;
  const int64_t c_pitch = product.c_pitch;
  const float* a = product.a + row * a_pitch;
  const float* b = product.b + column;
  float* c = product.c + row * c_pitch + column;
  Floats sums[Rows * Vectors];
  HWY_UNROLL(24)
  for (int i = 0; i < Rows * Vectors; ++i) sums[i] = hn::Zero(kTag);
  for (int64_t k = 0; k < product.depth; ++k) {
    HWY_UNROLL(24)
    for (int i = 0; i < Rows * Vectors; ++i) {
      sums[i] = hn::MulAdd(All(a[k * product.a_step + i / Vectors * a_pitch]),
                           hn::Load(kTag, b + k * kPanel + i % Vectors * kLanes), sums[i]);
    }
  }
  const bool add = product.add;
  HWY_UNROLL(6)
  for (int i = 0; i < Rows; ++i, c += c_pitch) {
    HWY_UNROLL(4)
    for (int j = 0; j < Vectors; ++j) {
      const Floats sum = sums[i * Vectors + j];
      hn::Store(add ? hn::Add(sum, hn::Load(kTag, c + j * kLanes)) : sum, kTag, c + j * kLanes);
    }
  }
}

template <int Vectors>
HWY_NOINLINE void MultiplyColumns(const Product& product, int64_t rows, int64_t column) {
  int64_t row = 0;
  for (; row + 6 <= rows; row += 6) MultiplyBlock<6, Vectors>(product, row, column);
  for (; row + 2 <= rows; row += 2) MultiplyBlock<2, Vectors>(product, row, column);
  if (row < rows) MultiplyBlock<1, Vectors>(product, row, column);
}

// `width` is whole vectors, and at most kPanel.
HWY_INLINE void Multiply(const Product& product, int64_t rows, int64_t width) {
  int64_t column = 0;
  // Only AVX-512 has the registers for these two.
  if constexpr (kLanes == kVector) {
    if (width == 4 * kLanes) return MultiplyColumns<4>(product, rows, 0);
    if (width == 3 * kLanes) return MultiplyColumns<3>(product, rows, 0);
  }
  for (; column + 2 * kLanes <= width; column += 2 * kLanes) {
    MultiplyColumns<2>(product, rows, column);
  }
  if (column < width) MultiplyColumns<1>(product, rows, column);
}

}  // namespace kiln::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
