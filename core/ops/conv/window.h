// How the windows of a convolution or a pool lie on x. Plain values.
//
// Kernels see every tensor as channels-last images; a sequence is an image of one row.

#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/ops/conv/geometry.h"
#include "core/tensor/spec.h"

namespace kiln {

// What the attributes say of one axis.
struct Slide {
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  // The padding at each end, unless it is `same`.
  int64_t before = 0;
  int64_t after = 0;
  bool same = false;

  int64_t extent() const { return (taps - 1) * dilation + 1; }

  // From the first cell of so many neighbouring windows to the last.
  int64_t Cells(int64_t windows) const { return (windows - 1) * stride + extent(); }

  // With the padding that an axis of `size` gets written out.
  Slide PaddedFor(int64_t size) const {
    if (!same) return *this;
    const int64_t needed = size == 0 ? 0 : (DivideUp(size, stride) - 1) * stride + taps;
    const int64_t padding = std::max<int64_t>(needed - size, 0);
    return {taps, stride, dilation, padding / 2, padding - padding / 2};
  }
};

// Down the rows, then along the columns.
using Slides = std::array<Slide, 2>;

// One axis of one run: `windows` windows over `size` cells.
struct WindowAxis : Slide {
  int64_t size = 1;
  int64_t windows = 1;

  // The cell under a tap. One outside [0, size) is padding.
  int64_t Position(int64_t window, int64_t tap) const {
    return window * stride + tap * dilation - before;
  }

  // The taps of `window` that lie on `cells`. If there are none, it is {0, 0}.
  Interval TapsOn(int64_t window, Interval cells) const {
    const Interval on = StepsInside(cells, Position(window, 0), dilation, {0, taps});
    return on.empty() ? Interval{} : on;
  }
  Interval TapsInside(int64_t window) const { return TapsOn(window, {0, size}); }

  // The windows that meet no padding.
  Interval Inner() const {
    return StepsInside({0, size - extent() + 1}, -before, stride, {0, windows});
  }
};

// Both axes of one run.
struct WindowGrid {
  // `x` and `y` are channels-last, of rank 3 or 4.
  static WindowGrid Of(const Slides& slides, const Shape& x, const Shape& y) {
    const auto axis = [&](const Slide& slide, size_t index) {
      return WindowAxis{slide.PaddedFor(x[index]), x[index], y[index]};
    };
    return {.samples = x.front(),
            .channels = x.back(),
            .rows = x.size() == 4 ? axis(slides[0], 1) : WindowAxis{},
            .columns = axis(slides[1], x.size() - 2)};
  }

  // The windows of one sample, which is the pixels of its y.
  int64_t pixels() const { return rows.windows * columns.windows; }
  // The elements of one sample of x.
  int64_t sample_elements() const { return rows.size * columns.size * channels; }

  int64_t samples;
  // Of x.
  int64_t channels;
  WindowAxis rows;
  WindowAxis columns;
};

}  // namespace kiln
