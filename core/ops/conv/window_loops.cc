#include "core/ops/conv/window_loops.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "core/ops/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/ops/conv/window_loops.cc"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr int64_t kLanes = hn::MaxLanes(Floats());
static_assert(kFrameMultiple % kLanes == 0);

// Loads and stores of a whole vector, and of the first `count` lanes of one.
struct Whole {
  HWY_INLINE Vector Load(const float* from) const { return hn::LoadU(Floats(), from); }
  HWY_INLINE void Store(Vector v, float* to) const { hn::StoreU(v, Floats(), to); }
};
struct Partial {
  HWY_INLINE Vector Load(const float* from) const { return hn::LoadN(Floats(), from, count); }
  HWY_INLINE void Store(Vector v, float* to) const { hn::StoreN(v, Floats(), to, count); }
  size_t count;
};

template <typename Work>
HWY_INLINE void ForEachVector(int64_t count, Work work) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) work(i, Whole());
  if (i < count) work(i, Partial{static_cast<size_t>(count - i)});
}

// The same, with kMost whole vectors at once while there are so many. `work` also gets their
// number.
template <int kMost, typename Work>
HWY_INLINE void ForEachVectorRun(int64_t count, Work work) {
  int64_t i = 0;
  for (; i + kMost * kLanes <= count; i += kMost * kLanes) work(i, Whole(), hwy::SizeTag<kMost>());
  ForEachVector(count - i,
                [&](int64_t at, auto lanes) HWY_ATTR { work(i + at, lanes, hwy::SizeTag<1>()); });
}

template <typename Work>
HWY_INLINE void ForEachPixel(Interval pixels, int64_t width, Work work) {
  int64_t row = pixels.begin / width;
  int64_t column = pixels.begin % width;
  for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
    work(pixel, row, column);
    if (++column == width) {
      column = 0;
      ++row;
    }
  }
}

HWY_INLINE Vector Rectified(Vector v, float slope) {
  const Floats d;
  // ReLU makes 0 of minus infinity, which a product would not. A NaN survives Max() by being its
  // second operand.
  if (slope <= 0) return hn::Max(hn::Zero(d), v);
  return hn::IfNegativeThenElse(v, hn::Mul(v, hn::Set(d, slope)), v);
}

// `sum` has its bias.
template <typename Lanes>
HWY_INLINE void Finish(Vector sum, const ConvFinish& finish, Lanes lanes, float* y, int64_t at) {
  if (finish.residual != nullptr) sum = hn::Add(sum, lanes.Load(finish.residual + at));
  lanes.Store(Rectified(sum, finish.after.slope), y + at);
}

void RectifyRun(Rectifier rectifier, const float* from, const float* residual, float* to,
                int64_t count) {
  const ConvFinish finish = {nullptr, residual, rectifier};
  ForEachVector(count, [&](int64_t i, auto lanes)
                           HWY_ATTR { Finish(lanes.Load(from + i), finish, lanes, to, i); });
}

void CopyShortRuns(const std::byte* from, int64_t from_pitch, std::byte* to, int64_t to_pitch,
                   int64_t bytes, int64_t runs) {
  ForEachVector(bytes / sizeof(float), [&](int64_t at, auto lanes) HWY_ATTR {
    for (int64_t run = 0; run < runs; ++run) {
      lanes.Store(lanes.Load(reinterpret_cast<const float*>(from + run * from_pitch) + at),
                  reinterpret_cast<float*>(to + run * to_pitch) + at);
    }
  });
}

// The cells of x in one window along one axis, and the axis's factor in the divisor of a mean.
struct Cells {
  int64_t first;
  int64_t count;
  int64_t step;
  int64_t divisor;
};

Cells CellsOf(Pooling pooling, const WindowAxis& axis, int64_t window) {
  if (pooling == Pooling::kAdaptiveMean) {
    // Apart, the whole and the rest of size / windows cannot overflow.
    const int64_t whole = axis.size / axis.windows;
    const int64_t rest = axis.size % axis.windows;
    const int64_t first = window * whole + window * rest / axis.windows;
    const int64_t end = (window + 1) * whole + DivideUp((window + 1) * rest, axis.windows);
    return {first, end - first, 1, end - first};
  }
  const Interval taps = axis.TapsInside(window);
  const Interval counted = pooling == Pooling::kMeanWithPadding
                               ? axis.TapsOn(window, {-axis.before, axis.size + axis.after})
                               : taps;
  return {axis.Position(window, taps.begin), taps.size(), axis.dilation, counted.size()};
}

// A long sum is made of sums this short, so that its rounding errors stay small.
constexpr int64_t kCellsPerSum = 256;

// Where the cells of one window lie. `first` is null if there are none.
struct WindowCells {
  const float* first;
  int64_t rows;
  int64_t columns;
  int64_t row_pitch;
  int64_t column_pitch;
};

template <size_t kVectors, typename Lanes>
HWY_INLINE void PoolLargest(const WindowCells& window, int64_t at, Lanes lanes, float* y) {
  const Floats d;
  // Max() may drop a NaN, so its mask, whose bits are a NaN too, is kept apart.
  Vector largest[kVectors];
  Vector nans[kVectors];
  HWY_UNROLL(4)
  for (size_t v = 0; v < kVectors; ++v) {
    largest[v] = hn::Set(d, -std::numeric_limits<float>::infinity());
    nans[v] = hn::Zero(d);
  }
  for (int64_t i = 0; i < window.rows; ++i) {
    for (int64_t j = 0; j < window.columns; ++j) {
      const float* cell = window.first + i * window.row_pitch + j * window.column_pitch + at;
      HWY_UNROLL(4)
      for (size_t v = 0; v < kVectors; ++v) {
        const Vector value = lanes.Load(cell + v * kLanes);
        largest[v] = hn::Max(largest[v], value);
        nans[v] = hn::Or(nans[v], hn::VecFromMask(d, hn::IsNaN(value)));
      }
    }
  }
  HWY_UNROLL(4)
  for (size_t v = 0; v < kVectors; ++v)
    lanes.Store(hn::Or(largest[v], nans[v]), y + at + v * kLanes);
}

template <size_t kVectors, typename Lanes>
HWY_INLINE void PoolMean(const WindowCells& window, Vector divisor, int64_t at, Lanes lanes,
                         float* y) {
  Vector totals[kVectors];
  HWY_UNROLL(4)
  for (size_t v = 0; v < kVectors; ++v) totals[v] = hn::Zero(Floats());
  for (int64_t i = 0; i < window.rows; ++i) {
    for (int64_t start = 0; start < window.columns; start += kCellsPerSum) {
      const float* row = window.first + i * window.row_pitch + at;
      Vector sums[kVectors];
      HWY_UNROLL(4)
      for (size_t v = 0; v < kVectors; ++v)
        sums[v] = lanes.Load(row + start * window.column_pitch + v * kLanes);
      for (int64_t j = start + 1; j < std::min(window.columns, start + kCellsPerSum); ++j) {
        HWY_UNROLL(4)
        for (size_t v = 0; v < kVectors; ++v) {
          sums[v] = hn::Add(sums[v], lanes.Load(row + j * window.column_pitch + v * kLanes));
        }
      }
      HWY_UNROLL(4)
      for (size_t v = 0; v < kVectors; ++v) totals[v] = hn::Add(totals[v], sums[v]);
    }
  }
  HWY_UNROLL(4)
  for (size_t v = 0; v < kVectors; ++v)
    lanes.Store(hn::Div(totals[v], divisor), y + at + v * kLanes);
}

// Calls `work(row, columns)` for each row of `pixels`.
template <typename Work>
HWY_INLINE void ForEachRow(Interval pixels, int64_t width, Work work) {
  for (int64_t row = pixels.begin / width; row * width < pixels.end; ++row) {
    work(row, Interval{std::max<int64_t>(pixels.begin - row * width, 0),
                       std::min(pixels.end - row * width, width)});
  }
}

HWY_FLATTEN void PoolRun(Pooling pooling, float empty_mean, const WindowGrid grid, Interval pixels,
                         const float* x, float* y) {
  const int64_t channels = grid.channels;
  const WindowAxis& across = grid.columns;
  const Interval inner = pooling == Pooling::kAdaptiveMean ? Interval{} : across.Inner();
  ForEachRow(pixels, across.windows, [&](int64_t r, Interval own) HWY_ATTR {
    const Cells rows = CellsOf(pooling, grid.rows, r);
    for (int64_t c = own.begin; c < own.end; ++c) {
      const Cells columns =
          c >= inner.begin && c < inner.end
              ? Cells{across.Position(c, 0), across.taps, across.dilation, across.taps}
              : CellsOf(pooling, across, c);
      WindowCells window = {};
      if (rows.count > 0 && columns.count > 0) {
        // A step that is never taken may be of any size.
        window = {x + (rows.first * across.size + columns.first) * channels, rows.count,
                  columns.count, rows.count > 1 ? rows.step * across.size * channels : 0,
                  columns.count > 1 ? columns.step * channels : 0};
      }
      float* to = y + (r * across.windows + c) * channels;
      if (pooling == Pooling::kMax) {
        ForEachVectorRun<4>(channels,
                            [&]<size_t kVectors>(int64_t at, auto lanes, hwy::SizeTag<kVectors>)
                                HWY_ATTR { PoolLargest<kVectors>(window, at, lanes, to); });
      } else if (rows.divisor == 0 || columns.divisor == 0) {
        std::fill_n(to, channels, empty_mean);
      } else {
        const Vector divisor =
            hn::Set(Floats(), static_cast<float>(rows.divisor * columns.divisor));
        ForEachVectorRun<4>(channels,
                            [&]<size_t kVectors>(int64_t at, auto lanes, hwy::SizeTag<kVectors>)
                                HWY_ATTR { PoolMean<kVectors>(window, divisor, at, lanes, to); });
      }
    }
  });
}

// kPixels neighbours in one row of y, from `pixel` on, whose windows all have the taps of `window`.
struct DepthwisePixels {
  WindowCells window;
  // From one pixel's window to the next.
  int64_t pixel_pitch;
  // The weights of the first tap, and the floats to the next row of taps.
  const float* weights;
  int64_t weights_pitch;
  int64_t channels;
  int64_t pixel;
};

template <size_t kPixels, size_t kVectors, typename Lanes>
HWY_INLINE void DepthwiseSums(const DepthwisePixels& run, const ConvFinish& finish, int64_t at,
                              Lanes lanes, float* y) {
  const WindowCells& window = run.window;
  Vector sums[kPixels * kVectors];
  HWY_UNROLL(12)
  for (size_t n = 0; n < kPixels * kVectors; ++n)
    sums[n] = lanes.Load(finish.bias + at + n / kPixels * kLanes);
  for (int64_t i = 0; i < window.rows; ++i) {
    for (int64_t j = 0; j < window.columns; ++j) {
      const float* cell = window.first + i * window.row_pitch + j * window.column_pitch + at;
      const float* tap = run.weights + i * run.weights_pitch + j * run.channels + at;
      HWY_UNROLL(12)
      for (size_t n = 0; n < kPixels * kVectors; ++n) {
        const int64_t channel = n / kPixels * kLanes;
        sums[n] = hn::MulAdd(
            lanes.Load(cell + static_cast<int64_t>(n % kPixels) * run.pixel_pitch + channel),
            lanes.Load(tap + channel), sums[n]);
      }
    }
  }
  HWY_UNROLL(12)
  for (size_t n = 0; n < kPixels * kVectors; ++n) {
    Finish(sums[n], finish, lanes, y,
           (run.pixel + n % kPixels) * run.channels + at + n / kPixels * kLanes);
  }
}

template <size_t kPixels, int kMostVectors>
HWY_NOINLINE HWY_FLATTEN void DepthwiseChannels(const DepthwisePixels run, const ConvFinish finish,
                                                float* y) {
  ForEachVectorRun<kMostVectors>(
      run.channels, [&]<size_t kVectors>(int64_t at, auto lanes, hwy::SizeTag<kVectors>)
                        HWY_ATTR { DepthwiseSums<kPixels, kVectors>(run, finish, at, lanes, y); });
}

void DepthwiseRun(const WindowGrid grid, Interval pixels, const float* x, const float* weights,
                  const ConvFinish finish, float* y) {
  // So many pixels share each load of a weight.
  constexpr int64_t kPixels = 4;
  const int64_t channels = grid.channels;
  const WindowAxis& across = grid.columns;
  const Interval inner = across.Inner();
  ForEachRow(pixels, across.windows, [&](int64_t r, Interval own) HWY_ATTR {
    const Interval rows = grid.rows.TapsInside(r);
    for (int64_t c = own.begin; c < own.end;) {
      const bool together = c >= inner.begin && c + kPixels <= std::min(inner.end, own.end);
      const Interval columns = together ? Interval{0, across.taps} : across.TapsInside(c);
      DepthwisePixels run = {
          .window = {},
          .pixel_pitch = together ? across.stride * channels : 0,
          .weights = weights + (rows.begin * across.taps + columns.begin) * channels,
          .weights_pitch = across.taps * channels,
          .channels = channels,
          .pixel = r * across.windows + c};
      if (!rows.empty() && !columns.empty()) {
        const int64_t cell =
            grid.rows.Position(r, rows.begin) * across.size + across.Position(c, columns.begin);
        run.window = {x + cell * channels, rows.size(), columns.size(),
                      rows.size() > 1 ? grid.rows.dilation * across.size * channels : 0,
                      columns.size() > 1 ? across.dilation * channels : 0};
      }
      (together ? DepthwiseChannels<kPixels, 2> : DepthwiseChannels<1, 4>)(run, finish, y);
      c += together ? kPixels : 1;
    }
  });
}

// Winograd's three transforms along one axis, each in place on four vectors kStep apart.
struct InputTransform {
  template <int kStep>
  static HWY_INLINE void Along(Vector* v) {
    const Vector second = v[kStep];
    const Vector third = v[2 * kStep];
    v[0] = hn::Sub(v[0], third);
    v[kStep] = hn::Add(second, third);
    v[2 * kStep] = hn::Sub(third, second);
    v[3 * kStep] = hn::Sub(second, v[3 * kStep]);
  }
};
// From three.
struct WeightTransform {
  template <int kStep>
  static HWY_INLINE void Along(Vector* v) {
    const Vector half = hn::Set(Floats(), 0.5F);
    const Vector ends = hn::Mul(hn::Add(v[0], v[2 * kStep]), half);
    v[3 * kStep] = v[2 * kStep];
    v[2 * kStep] = hn::NegMulAdd(v[kStep], half, ends);
    v[kStep] = hn::MulAdd(v[kStep], half, ends);
  }
};
// To two.
struct OutputTransform {
  template <int kStep>
  static HWY_INLINE void Along(Vector* v) {
    v[0] = hn::Add(hn::Add(v[0], v[kStep]), v[2 * kStep]);
    v[kStep] = hn::Sub(hn::Sub(v[kStep], v[2 * kStep]), v[3 * kStep]);
  }
};

// The compiler drops what is never read.
template <typename Transform>
HWY_INLINE void AlongBothAxes(Vector* v) {
  HWY_UNROLL(4)
  for (int column = 0; column < 4; ++column) Transform::template Along<4>(v + column);
  HWY_UNROLL(4)
  for (int row = 0; row < 4; ++row) Transform::template Along<1>(v + 4 * row);
}

HWY_INLINE void StorePoints(const Vector* v, float* to, int64_t pitch) {
  HWY_UNROLL(16)
  for (int point = 0; point < kWinogradPoints; ++point, to += pitch) Whole().Store(v[point], to);
}

void WinogradInputs(const WindowGrid grid, Interval tiles, const float* x, const float* zeros,
                    const PointMatrices to) {
  const int64_t across = DivideUp(grid.columns.windows, 2);
  ForEachPixel(tiles, across, [&](int64_t tile, int64_t r, int64_t c) HWY_ATTR {
    const float* pixels[kWinogradPoints];
    for (int point = 0; point < kWinogradPoints; ++point) {
      const int64_t row = 2 * r + point / 4 - grid.rows.before;
      const int64_t column = 2 * c + point % 4 - grid.columns.before;
      const bool inside =
          row >= 0 && row < grid.rows.size && column >= 0 && column < grid.columns.size;
      pixels[point] = inside ? x + (row * grid.columns.size + column) * grid.channels : zeros;
    }
    for (int64_t first = 0; first < grid.channels; first += to.width) {
      float* set = to.data + first / to.width * kWinogradPoints * to.pitch;
      for (int64_t at = 0; at < to.width; at += kLanes) {
        Vector v[kWinogradPoints];
        HWY_UNROLL(16)
        for (int point = 0; point < kWinogradPoints; ++point) {
          v[point] = Whole().Load(pixels[point] + first + at);
        }
        AlongBothAxes<InputTransform>(v);
        StorePoints(v, set + (tile - tiles.begin) * to.width + at, to.pitch);
      }
    }
  });
}

// The weights come from memory, and the CPU does not look ahead across pages.
constexpr int64_t kInputsAhead = 2;

void WinogradWeights(const float* weights, int64_t inputs, const PointMatrices to) {
  for (int64_t input = 0; input < inputs; ++input) {
    const float* from = weights + input * 9 * to.width;
    const float* coming = weights + std::min(input + kInputsAhead, inputs - 1) * 9 * to.width;
    for (int64_t at = 0; at < to.width; at += kLanes) {
      Vector v[kWinogradPoints];
      HWY_UNROLL(16)
      for (int point = 0; point < kWinogradPoints; ++point) v[point] = hn::Zero(Floats());
      HWY_UNROLL(9)
      for (int tap = 0; tap < 9; ++tap) {
        v[tap / 3 * 4 + tap % 3] = Whole().Load(from + tap * to.width + at);
        hwy::Prefetch(coming + 9 * at + tap * kLanes);
      }
      AlongBothAxes<WeightTransform>(v);
      StorePoints(v, to.data + input * to.width + at, to.pitch);
    }
  }
}

void WinogradOutputs(const WindowGrid grid, Interval tiles, const PointMatrices from, int64_t first,
                     int64_t channels, const ConvFinish finish, float* y) {
  const int64_t width = grid.columns.windows;
  ForEachPixel(tiles, DivideUp(width, 2), [&](int64_t tile, int64_t r, int64_t c) HWY_ATTR {
    // An odd size leaves half a tile.
    const bool right = 2 * c + 1 < width;
    const bool below = 2 * r + 1 < grid.rows.windows;
    for (int64_t at = 0; at < from.width; at += kLanes) {
      const float* products = from.data + (tile - tiles.begin) * from.width + at;
      Vector v[kWinogradPoints];
      HWY_UNROLL(16)
      for (int point = 0; point < kWinogradPoints; ++point) {
        v[point] = Whole().Load(products + point * from.pitch);
      }
      AlongBothAxes<OutputTransform>(v);
      const Vector bias = Whole().Load(finish.bias + first + at);
      const int64_t corner = (2 * r * width + 2 * c) * channels + first + at;
      const auto put = [&](Vector sum, int64_t pixel) HWY_ATTR {
        Finish(hn::Add(sum, bias), finish, Whole(), y, corner + pixel * channels);
      };
      put(v[0], 0);
      if (right) put(v[1], 1);
      if (below) put(v[4], width);
      if (right && below) put(v[5], width + 1);
    }
  });
}

}  // namespace
}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(RectifyRun);
HWY_EXPORT(CopyShortRuns);
HWY_EXPORT(PoolRun);
HWY_EXPORT(DepthwiseRun);
HWY_EXPORT(WinogradInputs);
HWY_EXPORT(WinogradWeights);
HWY_EXPORT(WinogradOutputs);

void Rectify(Rectifier rectifier, const float* from, const float* residual, float* to,
             int64_t count) {
  KILN_DISPATCH(RectifyRun)(rectifier, from, residual, to, count);
}

void CopyRuns(const std::byte* from, int64_t from_pitch, std::byte* to, int64_t to_pitch,
              int64_t bytes, int64_t runs) {
  const uintptr_t all = reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to) |
                        from_pitch | to_pitch | bytes;
  if (bytes <= 128 && all % sizeof(float) == 0) {
    KILN_DISPATCH(CopyShortRuns)(from, from_pitch, to, to_pitch, bytes, runs);
    return;
  }
  for (int64_t run = 0; run < runs; ++run) {
    std::memcpy(to + run * to_pitch, from + run * from_pitch, bytes);
  }
}

void PoolPixels(Pooling pooling, float empty_mean, const WindowGrid& grid, Interval pixels,
                const float* x, float* y) {
  KILN_DISPATCH(PoolRun)(pooling, empty_mean, grid, pixels, x, y);
}

void ConvolveDepthwise(const WindowGrid& grid, Interval pixels, const float* x,
                       const float* weights, const ConvFinish& finish, float* y) {
  KILN_DISPATCH(DepthwiseRun)(grid, pixels, x, weights, finish, y);
}

void ToWinogradInputs(const WindowGrid& grid, Interval tiles, const float* x, const float* zeros,
                      const PointMatrices& to) {
  KILN_DISPATCH(WinogradInputs)(grid, tiles, x, zeros, to);
}

void ToWinogradWeights(const float* weights, int64_t inputs, const PointMatrices& to) {
  KILN_DISPATCH(WinogradWeights)(weights, inputs, to);
}

void FromWinogradProducts(const WindowGrid& grid, Interval tiles, const PointMatrices& from,
                          int64_t first, int64_t channels, const ConvFinish& finish, float* y) {
  KILN_DISPATCH(WinogradOutputs)(grid, tiles, from, first, channels, finish, y);
}

}  // namespace kiln
#endif
