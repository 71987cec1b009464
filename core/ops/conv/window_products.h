// Multiplies windows of x by weights without gathering them: two tables say where a window starts
// and where its elements lie. Thread-safe, on FP32.
//
// These are Highway kernels, since oneDNN's convolution is slow with few channels, and can neither
// start from other sums nor take its taps from two tensors.

#pragma once

#include <cstdint>

#include "core/ops/conv/lookahead.h"
#include "core/ops/conv/window_loops.h"

namespace kiln {

// The most columns that MultiplyWindows() takes, on any CPU.
inline constexpr int64_t kMostPanelColumns = 64;

// How many of `columns` to multiply at once on this CPU. It is whole vectors.
int64_t PanelColumnsFor(int64_t columns);

// y[row, column] = after(first[row, column] + residual[row, column] +
//                        the sum over k of x[starts[row] + offsets[k]] * weights[k, column])
//
// The products are added to `first` in the order of k, whatever the other sizes. There is at least
// one.
struct WindowProduct {
  int64_t rows;
  int64_t depth;
  // At most PanelColumnsFor() any number.
  int64_t columns;
  const float* x;
  const int32_t* starts;
  const int32_t* offsets;
  // The rows of these two are read up to a whole vector. A pitch of 0 makes `first` a bias.
  const float* weights;
  int64_t weights_pitch;
  const float* first;
  int64_t first_pitch;
  // It may be `first` or `residual`.
  float* y;
  int64_t y_pitch;
  // Null, or laid out like `y`.
  const float* residual = nullptr;
  Rectifier after = {};
  // If not null, it advances by a step for each k and each kWindowsAtOnce rows, or thereabouts.
  Lookahead* lookahead = nullptr;
};
inline constexpr int64_t kWindowsAtOnce = 6;
void MultiplyWindows(const WindowProduct& product);

// The same for one column, whose weights are dense and have no `first` but a bias. Its vectors lie
// along k, so the offsets must come in runs of kDotRun neighbours. It sums in another order.
inline constexpr int64_t kDotRun = 8;
void DotWindows(const WindowProduct& product);

// `count` frames of `channels` floats, `pitch` apart.
struct StagedFrames {
  float* data;
  int64_t count;
  int64_t channels;
  int64_t pitch;
};

// Fills the frames `inside` with the rectified frames at `from`, and the others with zeros. `from`
// may be the first of those that it fills.
void StageFrames(const float* from, int64_t from_pitch, Rectifier rectifier, Interval inside,
                 const StagedFrames& to);

// Subtracts the odd frame of each two neighbours from the even one: frame i of `to`, which is laid
// out like `from`, is made of frames i and i + 1. Returns whether all of `from` is below `limit` in
// magnitude, which a NaN is not.
bool SubtractNeighbours(const StagedFrames& from, float limit, float* to);

}  // namespace kiln
