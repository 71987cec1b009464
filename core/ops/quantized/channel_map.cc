#include "core/ops/quantized/channel_map.h"

#include <algorithm>
#include <cmath>

#include "core/ops/parallel.h"
#include "core/ops/quantized/loops.h"
#include "core/ops/quantized/range.h"
#include "core/ops/simd/streaming.h"

namespace kiln {
namespace {

// The direct form, slope * code + offset, cancels digits when a line is steep. With FP32's 24 bits
// and codes below 2^8, this slope costs an INT32 result up to 3,500 codes of the 4,295 allowed.
constexpr double kSteepestDirectSlope = 0x1p27;

// out = value + slope * (in - center), with `in` as a code and `out` as a level.
struct CenteredLine {
  float center;
  float slope;
  double value;
};

// The same saturated results as `line` gives, from numbers that are small enough for FP32.
CenteredLine Center(Line line, DType from, DType to) {
  const double count = CodeCount(to);
  const double middle = count / 2;
  const double nearest = line.slope == 0 ? 0 : line.pivot + (middle - line.value) / line.slope;
  const int center = NearestLevel(nearest);
  // The center is the code whose result is nearest the middle of the output. So if either clamp
  // bites, every other code saturates, and on the same side before and after.
  const double slope = std::clamp(line.slope, -2 * count, 2 * count);
  const double value =
      std::clamp(line.value + line.slope * (center - line.pivot), middle - count, middle + count);
  return {static_cast<float>(center + LowestCode(from)), static_cast<float>(slope), value};
}

}  // namespace

size_t ChannelMapBytes(int64_t depth) { return 3 * (depth + kCodeStride) * sizeof(float); }

void MapChannels(absl::FunctionRef<Line(int64_t channel)> line, const Tensor& in, Tensor& out,
                 Context& context) {
  const int64_t depth = in.shape().back();
  const int64_t padded = depth + kCodeStride;
  const Buffer storage = context.buffers.Allocate(ChannelMapBytes(depth));
  auto* centers = reinterpret_cast<float*>(storage.get());
  float* slopes = centers + padded;
  float* offsets = slopes + padded;

  const bool wide = out.dtype() == DType::kInt32;
  bool centered = false;
  for (int64_t c = 0; c < depth && wide && !centered; ++c) {
    centered = std::abs(line(c).slope) > kSteepestDirectSlope;
  }
  // The loop truncates. A half makes that round an 8-bit level, which is not negative.
  const double shift = wide ? LowestCode(DType::kInt32) : 0.5;
  for (int64_t c = 0; c < depth; ++c) {
    const auto [center, slope, value] = Center(line(c), in.dtype(), out.dtype());
    centers[c] = center;
    slopes[c] = slope;
    // From the slope as rounded, so that its error counts only over the distance from the center.
    offsets[c] = static_cast<float>(value + shift - (centered ? 0 : double{slope} * center));
  }
  for (float* values : {centers, slopes, offsets}) {
    for (int64_t c = depth; c < padded; ++c) values[c] = values[c - depth];
  }

  const LineTables tables = {.from = in.dtype(),
                             .to = out.dtype(),
                             .centers = centered ? centers : nullptr,
                             .slopes = slopes,
                             .offsets = offsets,
                             .depth = depth};
  const int64_t count = in.elements();
  const bool stream = IsWorthStreaming(out.bytes().size());
  ParallelFor(context.threads, DivideUp(count, kCodesPerTask), [&](int64_t begin, int64_t end) {
    FollowLines(tables, in.bytes().data(), out.mutable_bytes().data(),
                {begin * kCodesPerTask, std::min(end * kCodesPerTask, count), stream});
  });
}

}  // namespace kiln
