// Products of small matrices, in registers. Highway includes this once for each instruction set.

#if defined(KILN_DENSE_MULTIPLY) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_DENSE_MULTIPLY
#undef KILN_DENSE_MULTIPLY
#else
#define KILN_DENSE_MULTIPLY
#endif

#include <hwy/highway.h>

#include "core/ops/dense/kernels.h"
#include "core/ops/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::dense::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using kiln::HWY_NAMESPACE::All;
using kiln::HWY_NAMESPACE::Exp2;
using kiln::HWY_NAMESPACE::Floats;
using kiln::HWY_NAMESPACE::kLanes;
using kiln::HWY_NAMESPACE::kLog2E;
using kiln::HWY_NAMESPACE::kTag;
using kiln::HWY_NAMESPACE::LoadUpTo;
using kiln::HWY_NAMESPACE::Sigmoid;
using kiln::HWY_NAMESPACE::StoreUpTo;
using kiln::HWY_NAMESPACE::Tag;
using kiln::HWY_NAMESPACE::Tanh;

// c [rows, width] = a [rows, depth] * b [depth, width], or += if `add`.
struct Product {
  const float* a;
  int64_t a_pitch;
  int64_t a_step;  // Between the elements of a row.
  const float* b;  // Its rows are kPanel apart, and aligned.
  float* c;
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
    HWY_UNROLL(8)
    for (int j = 0; j < Vectors; ++j) {
      const Floats sum = sums[i * Vectors + j];
      hn::StoreU(add ? hn::Add(sum, hn::LoadU(kTag, c + j * kLanes)) : sum, kTag, c + j * kLanes);
    }
  }
}

template <int Vectors>
HWY_NOINLINE void MultiplyColumns(const Product& product, int64_t rows, int64_t column) {
  int64_t row = 0;
  for (; row + 6 <= rows; row += 6) MultiplyBlock<6, Vectors>(product, row, column);
  if (row + 4 <= rows) {
    MultiplyBlock<4, Vectors>(product, row, column);
    row += 4;
  } else if (row + 2 <= rows) {
    MultiplyBlock<2, Vectors>(product, row, column);
    row += 2;
  }
  if (row < rows) MultiplyBlock<1, Vectors>(product, row, column);
}

// `width` is whole vectors, and at most kPanel.
HWY_INLINE void Multiply(const Product& product, int64_t rows, int64_t width) {
  int64_t column = 0;
  // One row has too few sums in two vectors to keep the multipliers busy.
  if constexpr (kLanes == kPanel / 8) {
    if (rows == 1 && width == kPanel) return MultiplyBlock<1, 8>(product, 0, 0);
  }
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
