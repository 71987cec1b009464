#include "core/ops/linear/block_scales.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/ops/interval.h"
#include "core/ops/simd/avx2.h"

namespace kiln::dense {
namespace {

// Rounding moves each of a half's elements by up to 1/2, and so its length by less than 3.
static_assert(kIntegerBlock / 2 / 4 < 3 * 3);
constexpr float kLongestUnrounded = kLongestHalf - 3;

// The instruction saturates, so two adjacent weights times the largest bytes must fit 16 bits.
// Rounding may add up to 1 to their sum.
constexpr float kLargestPair = INT16_MAX / (kInputOffset + INT8_MAX) - 1;

constexpr float kLeastScale = std::numeric_limits<float>::min();

// Returns the scale of a whole block.
KILN_AVX2_INLINE float QuantizeBlock(const float* x, uint8_t* bytes) {
  constexpr int kVectors = kIntegerBlock / 8;
  __m256 values[kVectors];
  __m256 most = _mm256_set1_ps(kLeastScale);
#pragma GCC unroll 8
  for (int i = 0; i < kVectors; ++i) {
    values[i] = _mm256_loadu_ps(x + 8 * i);
    most = _mm256_max_ps(most, _mm256_andnot_ps(_mm256_set1_ps(-0.0F), values[i]));
  }
  __m128 largest = _mm_max_ps(_mm256_castps256_ps128(most), _mm256_extractf128_ps(most, 1));
  largest = _mm_max_ps(largest, _mm_permute_ps(largest, 0x4E));
  largest = _mm_max_ps(largest, _mm_permute_ps(largest, 0xB1));

  // Within [-1, 1], squares neither overflow nor all vanish. What is not finite becomes NaN.
  const __m256 shrink = _mm256_broadcastss_ps(_mm_div_ss(_mm_set1_ps(1), largest));
  __m256 squares[2] = {};
#pragma GCC unroll 8
  for (int i = 0; i < kVectors; ++i) {
    values[i] = _mm256_mul_ps(values[i], shrink);
    squares[i % 2] = _mm256_fmadd_ps(values[i], values[i], squares[i % 2]);
  }
  const __m256 all = _mm256_add_ps(squares[0], squares[1]);
  __m128 halves = _mm_add_ps(_mm256_castps256_ps128(all), _mm256_extractf128_ps(all, 1));
  halves = _mm_add_ps(halves, _mm_permute_ps(halves, 0xB1));
  const bool finite = _mm_movemask_ps(_mm_cmpunord_ps(halves, halves)) == 0;
  const __m128 longer = _mm_sqrt_ss(_mm_max_ps(halves, _mm_permute_ps(halves, 0x4E)));
  const float step = std::max(_mm_cvtss_f32(longer) * (1 / kLongestUnrounded), 1.0F / INT8_MAX);

  const __m256 stretch = _mm256_set1_ps(1 / step);
#pragma GCC unroll 2
  for (int i = 0; i < kVectors; i += 4) {
    __m256i words[4];
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j)
      words[j] = _mm256_cvtps_epi32(_mm256_mul_ps(values[i + j], stretch));
    const __m256i packed = _mm256_packs_epi16(_mm256_packs_epi32(words[0], words[1]),
                                              _mm256_packs_epi32(words[2], words[3]));
    const __m256i ordered =
        _mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(bytes + 8 * i),
                        _mm256_add_epi8(ordered, _mm256_set1_epi8(-kInputOffset)));
  }
  return finite ? _mm_cvtss_f32(largest) * step : std::numeric_limits<float>::quiet_NaN();
}

KILN_AVX2 void QuantizeWholeBlocks(const float* x, int64_t blocks, uint8_t* bytes, float* scales) {
  for (int64_t block = 0; block < blocks; ++block) {
    scales[block] = QuantizeBlock(x + block * kIntegerBlock, bytes + block * kIntegerBlock);
  }
}

}  // namespace

void QuantizeBlocks(const float* x, int64_t count, uint8_t* bytes, float* scales) {
  const int64_t blocks = count / kIntegerBlock;
  const int64_t left = count % kIntegerBlock;
  QuantizeWholeBlocks(x, blocks, bytes, scales);
  if (left == 0) return;
  float last[kIntegerBlock] = {};
  uint8_t last_bytes[kIntegerBlock];
  std::copy_n(x + count - left, left, last);
  QuantizeWholeBlocks(last, 1, last_bytes, scales + blocks);
  std::copy_n(last_bytes, RoundUp(left, 8), bytes + count - left);
}

float ScaleOfWeights(std::span<const float> weights) {
  double pair = 0;
  double square = 0;
  for (size_t block = 0; block < weights.size(); block += kIntegerBlock) {
    double squares[2] = {};
    for (size_t k = block; k < std::min<size_t>(block + kIntegerBlock, weights.size()); k += 2) {
      const double first = weights[k];
      const double second = weights[k + 1];
      pair = std::max({pair, std::abs(first), std::abs(second), std::abs(first + second)});
      squares[HalfOf(k)] += first * first + second * second;
    }
    square = std::max({square, squares[0], squares[1]});
  }
  return std::max<float>({static_cast<float>(pair / kLargestPair),
                          static_cast<float>(std::sqrt(square) / kLongestUnrounded), kLeastScale});
}

}  // namespace kiln::dense
