// Takes x and the weights to bytes whose products can be summed in 16 bits. Thread-safe, and needs
// AVX2.
//
// Without VNNI, AVX2 multiplies two adjacent bytes by two others and gives their sum in 16 bits.
// Widening each such sum would take a second multiplication. So the kernel adds up a whole block in
// 16 bits, as two sums: one of the places 0, 1, 4, 5, 8... and one of the rest. Each is the dot
// product of half a block of x and half a block of weights, so it is at most the product of their
// lengths. The scales keep both lengths within kLongestHalf, and no sum can overflow.

#pragma once

#include <cstdint>
#include <span>

namespace kiln::dense {

inline constexpr int64_t kIntegerBlock = 64;
inline constexpr int kLongestHalf = 181;
static_assert(kLongestHalf * kLongestHalf <= INT16_MAX);

// The instruction takes x unsigned, so this is added to its integers. The 16-bit sums start from
// minus what that adds to them; they may wrap around on the way.
inline constexpr int kInputOffset = 128;

// Which of a block's two sums a place goes to.
constexpr int HalfOf(int64_t place) { return place / 2 % 2; }

// Writes a scale for each block of `x`, and its bytes: x = (byte - kInputOffset) * scale. A block
// that is not all finite has a scale of NaN. `bytes` has room for `count` rounded up to 8.
void QuantizeBlocks(const float* x, int64_t count, uint8_t* bytes, float* scales);

// The least scale at which one output's weights fit. Their number is a multiple of 4.
float ScaleOfWeights(std::span<const float> weights);

}  // namespace kiln::dense
