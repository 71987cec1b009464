// The norms' inner loops over FP32. rows.h, planes.h and columns.h each say why theirs are not
// oneDNN's. Highway kernels; thread-safe.
//
// An output may be the same run as an input, but may not otherwise overlap one.

#pragma once

#include <hwy/aligned_allocator.h>

#include <cstdint>
#include <span>

namespace kiln::norm {

// Starts on a cache line: a vector loaded across two takes twice as long.
using AlignedFloats = hwy::AlignedVector<float>;

// The most elements summed in FP32 before the sum moves to FP64.
inline constexpr int64_t kLongestSum = 4096;

// Where a loop writes.
struct Output {
  Output operator+(int64_t offset) const { return {data + offset, stream}; }

  float* data;
  // Whether it may write past the caches. See core/ops/simd/streaming.h.
  bool stream = false;
};

// Of some numbers. The variance is divided by their count.
struct Statistics {
  double mean = 0;
  double variance = 0;
};

// Gathers the statistics of any number of runs. They are exact if the elements are all equal, and
// neither a large mean nor a long run nor squares beyond FP32's range make them less accurate.
class Moments {
 public:
  // Unless `centered`, the mean is taken to be 0.
  explicit Moments(bool centered = true) : centered_(centered) {}

  void Add(const float* x, int64_t count);
  Statistics statistics() const { return statistics_; }

 private:
  bool centered_;
  int64_t count_ = 0;
  Statistics statistics_;
};

// What Moments would give for each of `rows.size()` rows.
void MeasureRows(const float* x, int64_t length, bool centered, std::span<Statistics> rows);

// x -> (x - center) * scale + shift. Subtracting first keeps a large mean from costing accuracy.
struct Affine {
  float center = 0;
  float scale = 1;
  float shift = 0;

  // This, then times gamma, then plus beta.
  Affine Then(float gamma, float beta) const {
    return {center, scale * gamma, shift * gamma + beta};
  }
};

// An Affine for each channel.
struct Affines {
  explicit Affines(int64_t channels) : center(channels), scale(channels), shift(channels) {}

  Affine operator[](int64_t channel) const {
    return {center[channel], scale[channel], shift[channel]};
  }
  void Set(int64_t channel, Affine f) {
    center[channel] = f.center;
    scale[channel] = f.scale;
    shift[channel] = f.shift;
  }

  AlignedFloats center, scale, shift;
};

// y = f(x) * gamma + beta. Those two have an element for each of x's, or are null.
void Apply(Affine f, const float* gamma, const float* beta, const float* x, Output y,
           int64_t count);

// y = f(x) over `planes` runs of `length` elements, which are the channels from `first` on.
void ApplyToPlanes(const Affines& f, int64_t first, int64_t planes, int64_t length, const float* x,
                   Output y);

// y = f(x), where x goes through the channels again and again. It may stop part of the way.
void ApplyInTurn(const Affines& f, const float* x, Output y, int64_t count);

// The sums of dy and of dy * h(x). If h normalizes x, they are the gradients of beta and gamma.
struct GradientSums {
  double dy = 0;
  double dy_h = 0;

  void Add(GradientSums other, double weight = 1) {
    dy += other.dy * weight;
    dy_h += other.dy_h * weight;
  }
};
GradientSums SumGradient(Affine h, const float* x, const float* dy, int64_t count);

// dx = (dy * gamma - means.dy - h(x) * means.dy_h) * h.scale: the gradient through a normalization
// h whose statistics are x's own.
void Backpropagate(Affine h, float gamma, GradientSums means, const float* x, const float* dy,
                   Output dx, int64_t count);

// The rest take `rows` rows of `width` elements. Every other array has an element for each column.

// sums += x - origin, and squares += (x - origin)^2.
void SumColumns(const float* origin, const float* x, int64_t rows, int64_t width, double* sums,
                double* squares);

// dy_sums += dy, and dy_h_sums += dy * h(x).
void SumColumnGradients(const Affines& h, const float* x, const float* dy, int64_t rows,
                        int64_t width, double* dy_sums, double* dy_h_sums);

// dx = (dy - g.center) * g.scale - h(x) * slopes.
void BackpropagateColumns(const Affines& h, const Affines& g, const float* slopes, const float* x,
                          const float* dy, Output dx, int64_t rows);

}  // namespace kiln::norm
