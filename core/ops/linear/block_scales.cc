#include "core/ops/linear/block_scales.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/ops/interval.h"
#include "core/ops/linear/plain_matrix.h"
#include "core/ops/simd/avx2.h"

namespace kiln::dense {
namespace {

// The most that half a block's length may be. The weights get more, since they share one scale.
constexpr int kInputsLength = 172;
constexpr int kWeightsLength = 190;
static_assert(kInputsLength * kWeightsLength <= INT16_MAX);
// Rounding moves each element by up to 1/2, and so a length by up to this.
constexpr float kRoundingLength = 2;
static_assert(kRoundingLength * kRoundingLength >= kIntegerBlock * 0.5F * 0.25F);

constexpr int kLargestInput = kInputOffset - 1;
// The instruction saturates, so two adjacent weights times the largest bytes must fit 16 bits.
// Rounding may add up to 1 to their sum.
constexpr int kLargestPair = INT16_MAX / (kInputOffset + kLargestInput) - 1;

constexpr float kLeastScale = std::numeric_limits<float>::min();

KILN_AVX2_INLINE __m128 LargestLane(__m128 lanes) {
  lanes = _mm_max_ps(lanes, _mm_permute_ps(lanes, 0x4E));
  return _mm_max_ps(lanes, _mm_permute_ps(lanes, 0xB1));
}

// For kScaledInputs elements. Returns their scale.
KILN_AVX2_INLINE float QuantizeScaledInputs(const float* x, uint8_t* bytes) {
  constexpr int kVectors = kScaledInputs / 8;
  __m256 values[kVectors];
  __m256 most = _mm256_set1_ps(kLeastScale);
#pragma GCC unroll 8
  for (int i = 0; i < kVectors; ++i) {
    values[i] = _mm256_loadu_ps(x + 8 * i);
    most = _mm256_max_ps(most, _mm256_andnot_ps(_mm256_set1_ps(-0.0F), values[i]));
  }
  const __m128 largest =
      LargestLane(_mm_max_ps(_mm256_castps256_ps128(most), _mm256_extractf128_ps(most, 1)));

  // Within [-1, 1], squares neither overflow nor all vanish. What is not finite becomes NaN.
  const __m256 shrink = _mm256_broadcastss_ps(_mm_div_ss(_mm_set1_ps(1), largest));
  __m256 squares[2] = {};
#pragma GCC unroll 8
  for (int i = 0; i < kVectors; ++i) {
    values[i] = _mm256_mul_ps(values[i], shrink);
    __m256& of_block = squares[8 * i / kIntegerBlock];
    of_block = _mm256_fmadd_ps(values[i], values[i], of_block);
  }
  // The squares of the four halves' lengths.
  const __m256 pairs = _mm256_add_ps(_mm256_shuffle_ps(squares[0], squares[1], 0x88),
                                     _mm256_shuffle_ps(squares[0], squares[1], 0xDD));
  const __m128 halves = _mm_add_ps(_mm256_castps256_ps128(pairs), _mm256_extractf128_ps(pairs, 1));
  const bool finite = _mm_movemask_ps(_mm_cmpunord_ps(halves, halves)) == 0;
  const __m128 room =
      _mm_div_ss(_mm_set1_ps(kInputsLength - kRoundingLength), _mm_sqrt_ss(LargestLane(halves)));
  // A rotated outlier makes all elements about as large as the largest. Unless that is an integer,
  // they would all be rounded the same way.
  const __m128 steps = _mm_floor_ps(_mm_min_ss(room, _mm_set1_ps(kLargestInput)));

  const __m256 stretch = _mm256_broadcastss_ps(steps);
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
                        _mm256_add_epi8(ordered, _mm256_set1_epi8(kInputOffset)));
  }
  return finite ? _mm_cvtss_f32(_mm_div_ss(largest, steps))
                : std::numeric_limits<float>::quiet_NaN();
}

KILN_AVX2 void QuantizeInputs(const float* x, int64_t count, uint8_t* bytes, float* scales) {
  for (int64_t first = 0; first < count; first += kScaledInputs) {
    *scales++ = QuantizeScaledInputs(x + first, bytes + first);
  }
}

double LeastScaleOfWeights(std::span<const float> weights) {
  double largest = 0;
  double pair = 0;
  double square = 0;
  for (size_t block = 0; block < weights.size(); block += kIntegerBlock) {
    double squares[2] = {};
    for (size_t k = block; k < block + kIntegerBlock; k += 2) {
      const double first = weights[k];
      const double second = weights[k + 1];
      largest = std::max({largest, std::abs(first), std::abs(second)});
      pair = std::max(pair, std::abs(first + second));
      squares[HalfOf(k)] += first * first + second * second;
    }
    square = std::max({square, squares[0], squares[1]});
  }
  return std::max<double>({largest / INT8_MAX, pair / kLargestPair,
                           std::sqrt(square) / (kWeightsLength - kRoundingLength), kLeastScale});
}

}  // namespace

void QuantizeBlocks(const float* x, int64_t count, uint8_t* bytes, float* scales) {
  const int64_t left = count % kScaledInputs;
  const int64_t whole = count - left;
  QuantizeInputs(x, whole, bytes, scales);
  if (left == 0) return;
  float last[kScaledInputs] = {};
  uint8_t last_bytes[kScaledInputs];
  std::copy_n(x + whole, left, last);
  QuantizeInputs(last, kScaledInputs, last_bytes, scales + whole / kScaledInputs);
  std::copy_n(last_bytes, RoundUp(left, kIntegerBlock), bytes + whole);
}

float QuantizeWeights(std::span<const float> weights, int8_t* integers) {
  const double stretch = 1 / LeastScaleOfWeights(weights);
  double along = 0;
  double square = 0;
  for (const double weight : weights) {
    const int8_t integer = *integers++ = NearestByte(weight * stretch);
    along += weight * integer;
    square += integer * integer;
  }
  // The scale that fits these integers best, which undoes a rounding that they all share.
  return square == 0 ? 0 : along / square;
}

}  // namespace kiln::dense
