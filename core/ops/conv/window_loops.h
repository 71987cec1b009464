// The vector loops of pools and convolutions, on channels-last FP32. Thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>

#include "core/ops/conv/window.h"

namespace kiln {

// Multiplies what is negative by `slope`: the identity, ReLU or leaky ReLU. It costs a loop nothing
// that matters.
struct Rectifier {
  float slope = 1;

  bool identity() const { return slope == 1; }
};

// `to` = rectifier(`from` + `residual`). `residual` may be null, and `from` may be `to`.
void Rectify(Rectifier rectifier, const float* from, const float* residual, float* to,
             int64_t count);

// Copies `runs` runs of `bytes` each, which lie a pitch apart. Any type will do. For short runs it
// is several times as fast as a memcpy() for each.
void CopyRuns(const std::byte* from, int64_t from_pitch, std::byte* to, int64_t to_pitch,
              int64_t bytes, int64_t runs);

// What turns a convolution's sums into y. `residual` may be null, or y itself.
struct ConvFinish {
  const float* bias;
  const float* residual;
  Rectifier after;
};

// In the functions below, `x`, `y` and the residual are those of one sample.

enum class Pooling { kMax, kMean, kMeanWithPadding, kAdaptiveMean };

// `empty_mean` is the mean of a window in which no cell counts.
void PoolPixels(Pooling pooling, float empty_mean, const WindowGrid& grid, Interval pixels,
                const float* x, float* y);

// `weights` is [row taps, column taps, channels].
void ConvolveDepthwise(const WindowGrid& grid, Interval pixels, const float* x,
                       const float* weights, const ConvFinish& finish, float* y);

// Winograd's F(2x2, 3x3) has a matrix for each of the 4 x 4 points of a tile.
inline constexpr int64_t kWinogradPoints = 16;

// That many matrices of `width` columns, a multiple of kFrameMultiple, `pitch` floats apart.
struct PointMatrices {
  float* data;
  int64_t width;
  int64_t pitch;
};

// Row i of `to` is made from the 4 x 4 pixels of tile `tiles.begin + i`. Tiles are two pixels apart
// and counted row by row. Each `to.width` channels fill a set of matrices, one set after another.
// `zeros` is a pixel of padding.
void ToWinogradInputs(const WindowGrid& grid, Interval tiles, const float* x, const float* zeros,
                      const PointMatrices& to);

// From `weights` [inputs, 3, 3, to.width].
void ToWinogradWeights(const float* weights, int64_t inputs, const PointMatrices& to);

// Writes `from.width` of the `channels` of y, from `first` on, for the 2 x 2 pixels of each tile.
void FromWinogradProducts(const WindowGrid& grid, Interval tiles, const PointMatrices& from,
                          int64_t first, int64_t channels, const ConvFinish& finish, float* y);

}  // namespace kiln
