#include "core/ops/linear/rotation.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/ops/simd/avx2.h"

namespace kiln::dense {
namespace {

constexpr int kWidestRotation = 128;

// Without these, a vector's mean would gather in one element, as a new outlier.
constexpr std::array<float, kWidestRotation> kRotationSigns = [] {
  std::array<float, kWidestRotation> signs = {};
  uint32_t state = 1;
  for (float& sign : signs) {
    state = state * 1664525 + 1013904223;
    sign = state >> 31 == 0 ? 1 : -1;
  }
  return signs;
}();

// The three steps whose pairs lie within a vector.
KILN_AVX2_INLINE __m256 MixLanes(__m256 x) {
  x = _mm256_fmadd_ps(x, _mm256_setr_ps(1, -1, 1, -1, 1, -1, 1, -1), _mm256_permute_ps(x, 0xB1));
  x = _mm256_fmadd_ps(x, _mm256_setr_ps(1, 1, -1, -1, 1, 1, -1, -1), _mm256_permute_ps(x, 0x4E));
  return _mm256_fmadd_ps(x, _mm256_setr_ps(1, 1, 1, 1, -1, -1, -1, -1),
                         _mm256_permute2f128_ps(x, x, 1));
}

// Rotates as many blocks of 8 * Vectors as fit from `done` on, and then smaller ones. Returns how
// many elements are then done.
template <int Vectors>
KILN_AVX2 int64_t RotateBlocks(const float* from, float* to, int64_t done, int64_t count) {
  const __m256 scale = _mm256_set1_ps(1 / std::sqrt(8.0F * Vectors));
  for (; done + 8 * Vectors <= count; done += 8 * Vectors) {
    __m256 block[Vectors];
#pragma GCC unroll 16
    for (int i = 0; i < Vectors; ++i) {
      const __m256 factors = _mm256_mul_ps(scale, _mm256_loadu_ps(&kRotationSigns[8 * i]));
      block[i] = MixLanes(_mm256_mul_ps(_mm256_loadu_ps(from + done + 8 * i), factors));
    }
#pragma GCC unroll 4
    for (int gap = 1; gap < Vectors; gap *= 2) {
#pragma GCC unroll 16
      for (int i = 0; i < Vectors; ++i) {
        if ((i & gap) != 0) continue;
        const __m256 sum = _mm256_add_ps(block[i], block[i + gap]);
        block[i + gap] = _mm256_sub_ps(block[i], block[i + gap]);
        block[i] = sum;
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < Vectors; ++i) _mm256_storeu_ps(to + done + 8 * i, block[i]);
  }
  if constexpr (Vectors > 1) return RotateBlocks<Vectors / 2>(from, to, done, count);
  return done;
}

}  // namespace

void Rotate(const float* from, float* to, int64_t count) {
  const int64_t done = RotateBlocks<kWidestRotation / 8>(from, to, 0, count);
  if (from != to) std::copy(from + done, from + count, to + done);
}

}  // namespace kiln::dense
