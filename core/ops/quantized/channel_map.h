// Maps 8-bit codes to other codes along one straight line for each channel, rounding and
// saturating. Thread-safe.
//
// This runs on loops.h. oneDNN's only compiled route that does it in one pass for every pair of
// types is a 1 x 1 depthwise convolution, which is slower and compiles for each size.

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "core/ops/op.h"

namespace kiln {

// out = value + slope * (in - pivot), with `in` and `out` as levels. However steep the line is,
// nothing cancels at the pivot.
struct Line {
  double slope = 0;
  double pivot = 0;
  double value = 0;
};

// The level of an 8-bit code that is nearest `level`, which is not NaN.
inline int NearestLevel(double level) {
  // Faster than std::lround(), which is a call, and it does not matter where a tie goes.
  return static_cast<int>(std::clamp(2 * level, 0.0, 510.0) + 1) / 2;
}

// From UINT8 or INT8 to one of those or INT32, where the channels are the last axis. For any finite
// lines, an 8-bit result is within 0.51 of the exact one, and an INT32 result within 1e-6 of the
// type's span. `in` and `out` must not overlap, nor be empty.
void MapChannels(absl::FunctionRef<Line(int64_t channel)> line, const Tensor& in, Tensor& out,
                 Context& context);

// What that allocates.
size_t ChannelMapBytes(int64_t depth);

}  // namespace kiln
