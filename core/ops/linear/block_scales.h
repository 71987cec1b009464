// Takes x and the weights to bytes whose products can be summed in 16 bits. Thread-safe, and needs
// AVX2.
//
// Without VNNI, AVX2 multiplies two adjacent bytes by two others and gives their sum in 16 bits.
// Widening each such sum would take a second multiplication. So the kernel adds up a whole block in
// 16 bits, as two sums: one of the places 0, 1, 4, 5, 8... and one of the rest. Each is the dot
// product of half a block of x and half a block of weights, so it is at most the product of their
// lengths. The scales bound both lengths, so no sum can overflow.

#pragma once

#include <cstdint>
#include <span>

namespace kiln::dense {

// A longer block would be a little faster, but each doubling takes half a bit from both sides.
inline constexpr int64_t kIntegerBlock = 32;
// So many elements of x share a scale.
inline constexpr int64_t kScaledInputs = 2 * kIntegerBlock;

// The instruction takes x unsigned, so this is added to its integers. The 16-bit sums start from
// minus what that adds to them; they may wrap around on the way.
inline constexpr int kInputOffset = 96;

// Which of a block's two sums a place goes to.
constexpr int HalfOf(int64_t place) { return place / 2 % 2; }

// Writes the scales of `x`, and its bytes: x = (byte - kInputOffset) * scale. Elements that are not
// all finite have a scale of NaN. `bytes` has room for `count` rounded up to whole blocks.
void QuantizeBlocks(const float* x, int64_t count, uint8_t* bytes, float* scales);

// Writes the integers of one output's weights, which are whole blocks. Returns their
// scale.
float QuantizeWeights(std::span<const float> weights, int8_t* integers);

}  // namespace kiln::dense
