// Where the taps of a transposed convolution land. Plain values.

#pragma once

#include <cstdint>

#include "core/ops/interval.h"

namespace kiln {

// Those i of `among` for which origin + i * step is in `window`. `among` holds no negative number.
inline Interval StepsInside(Interval window, int64_t origin, int64_t step, Interval among) {
  if (origin + among.begin * step < window.begin) {
    among.begin = DivideUp(window.begin - origin, step);
  }
  if (origin + (among.end - 1) * step >= window.end) {
    among.end = window.end > origin ? DivideUp(window.end - origin, step) : 0;
  }
  return among;
}

// The FP32 frames in the widest vector.
inline constexpr int64_t kFrameMultiple = 16;

// The longest output before its padding is cut. It leaves room to add up a few positions.
inline constexpr int64_t kMaxUncutLength = int64_t{1} << 60;

// Tap k of input frame i adds to output frame Position(i, k).
struct Placement {
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t origin = 0;

  int64_t Position(int64_t frame, int64_t tap) const {
    return origin + frame * stride + tap * dilation;
  }

  // Those of `frames` whose span, from the first of `taps` to the last, meets `window`.
  Interval FramesReaching(Interval window, Interval frames, Interval taps) const {
    window.begin -= (taps.size() - 1) * dilation;
    return StepsInside(window, Position(0, taps.begin), stride, frames);
  }

  // Those of `taps` whose span, from the first of `frames` to the last, meets `window`.
  Interval TapsReaching(Interval window, Interval frames, Interval taps) const {
    window.begin -= (frames.size() - 1) * stride;
    return StepsInside(window, Position(frames.begin, 0), dilation, taps);
  }
};

}  // namespace kiln
