// The second half of a transposed convolution: adding each tap's products to the output frames that
// they land on. Thread-safe.

#pragma once

#include <cstdint>

#include "core/ops/conv/geometry.h"

namespace kiln {

// A dense [channels, taps, pitch] block. Only the first `frames` of each row count, but they are
// read up to a multiple of kFrameMultiple.
struct TapProducts {
  const float* data;
  int64_t channels;
  int64_t taps;
  int64_t frames;
  int64_t pitch;
};

// The output of the same channels, `pitch` apart, of which the caller owns the frames in `window`.
struct OutputRows {
  float* data;
  int64_t pitch;
  Interval window;
};

// Sets the window of each of `channels` rows to that channel's bias.
void FillWithBias(const float* bias, int64_t channels, const OutputRows& rows);

// Adds the products that land in the window, and drops the others. It may also add zeros there, up
// to one stride past the last product.
void OverlapAdd(const TapProducts& products, const Placement& placement, const OutputRows& rows);

}  // namespace kiln
