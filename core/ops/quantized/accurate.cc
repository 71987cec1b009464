// Mode ACCURATE of quantized_batch_norm. Decoding, normalizing and encoding are each linear, so
// they fold, in FP64, into one line for each channel from t's codes to the result's.

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/ops/quantized/batch_norm_kernels.h"
#include "core/ops/quantized/channel_map.h"
#include "core/ops/quantized/loops.h"

namespace kiln {
namespace {

struct Channel {
  double Normalize(double x) const { return (x - mean) * scale + beta; }

  double mean;
  double scale;
  double beta;
};

// An INT32 result covers every code of t only up to this size, where its step is 2^-15. A variance
// near 0 can put that bound any distance beyond the values, and leave them all one code.
constexpr double kWidestFixedReach = 0x1p16;

// The least and the greatest of some results.
struct Reach {
  void Add(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  double magnitude() const { return std::max(std::abs(low), std::abs(high)); }

  // As in TensorFlow's RequantizationRange, the low end is never above 0.
  double low = 0;
  double high = -std::numeric_limits<double>::infinity();
};

// A range whose grid of `type` comes to within half a step of both ends of `reach`.
absl::StatusOr<Range> Cover(Reach reach, DType type) {
  // The floor keeps the step a normal FP32 number when every result is 0.
  const double magnitude = std::max(reach.magnitude(), 0x1p-64);
  Range range;
  if (type == DType::kInt32) {
    // Only a symmetric range has a base that FP32 holds exactly, and makes code 0 mean 0.
    range.max = std::nextafter(static_cast<float>(magnitude), std::numeric_limits<float>::max());
    range.min = -range.max;
  } else {
    // With a finer step, FP32's rounding of the ends would be a noticeable part of it.
    const double least_width = 255 * magnitude * 0x1p-14;
    range = {static_cast<float>(reach.low),
             static_cast<float>(std::max(reach.high, reach.low + least_width))};
  }
  if (std::isfinite(range.max - range.min)) return range;
  return absl::InvalidArgumentError(
      absl::StrCat("the results run from ", reach.low, " to ", reach.high,
                   ", which is too wide for FP32; choose a range with output_min and output_max"));
}

class AccurateKernel final : public Kernel {
 public:
  AccurateKernel(const QuantizedWeights& weights, std::optional<Range> output_range)
      : output_range_(output_range), channels_(weights.depth()) {
    for (int64_t c = 0; c < weights.depth(); ++c) {
      const double gamma = weights.gamma ? (*weights.gamma)[c] : 1;
      channels_[c] = {weights.mean[c], gamma / std::sqrt(weights.variance[c] + weights.epsilon),
                      weights.beta[c]};
    }
  }

  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                   Context& context) const override {
    const Tensor& t = inputs.at("t");
    Tensor& result = outputs.at("result");
    ABSL_ASSIGN_OR_RETURN(const Range t_range, ReadRange(inputs, t.dtype(), kInputRange));
    const Grid in(t_range, t.dtype());
    ABSL_ASSIGN_OR_RETURN(const Range range, ResultRange(t, in, result.dtype(), context));
    WriteResultRange(range, outputs);
    if (t.elements() == 0) return absl::OkStatus();

    // Codes are placed on the grid that a reader will derive from the range as it is returned.
    const Grid out(range, result.dtype());
    const double levels_per_unit = out.step == 0 ? 0 : 1 / out.step;
    const auto line = [&](int64_t c) {
      const Channel& channel = channels_[c];
      const double at_mean = in.step == 0 ? 0 : (channel.mean - in.base) / in.step;
      const double pivot = NearestLevel(at_mean);
      return Line{.slope = in.step * channel.scale * levels_per_unit,
                  .pivot = pivot,
                  .value = (channel.Normalize(in.Value(pivot)) - out.base) * levels_per_unit};
    };
    MapChannels(line, t, result, context);
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<Range> ResultRange(const Tensor& t, const Grid& in, DType type,
                                    Context& context) const {
    if (output_range_) return *output_range_;
    if (type == DType::kInt32 && !channels_.empty()) {
      const Reach possible = ReachOfAnyCodes(in);
      if (possible.magnitude() <= kWidestFixedReach) return Cover(possible, type);
    }
    return Cover(t.elements() == 0 ? Reach{0, 0} : ReachOf(t, in, context.buffers), type);
  }

  // Here and below, a channel's results lie between those of its lowest and its highest level.
  Reach ReachOfAnyCodes(const Grid& in) const {
    Reach reach;
    for (const Channel& channel : channels_) {
      for (const int level : {0, 255}) reach.Add(channel.Normalize(in.Value(level)));
    }
    return reach;
  }

  Reach ReachOf(const Tensor& t, const Grid& in, BufferPool& buffers) const {
    const int64_t depth = std::ssize(channels_);
    const int64_t width = std::min(ScanWidth(depth), t.elements());
    const Buffer scratch = buffers.Allocate(2 * width);
    auto* lowest = reinterpret_cast<uint8_t*>(scratch.get());
    uint8_t* highest = lowest + width;
    ColumnExtremes(t.values<uint8_t>(), t.dtype(), width, lowest, highest);
    Reach reach;
    for (int64_t c = 0; c < depth; ++c) {
      uint8_t low = UINT8_MAX;
      uint8_t high = 0;
      for (int64_t column = c; column < width; column += depth) {
        low = std::min(low, lowest[column]);
        high = std::max(high, highest[column]);
      }
      for (const int level : {low, high}) reach.Add(channels_[c].Normalize(in.Value(level)));
    }
    return reach;
  }

  std::optional<Range> output_range_;
  std::vector<Channel> channels_;
};

}  // namespace

std::unique_ptr<Kernel> MakeAccurateKernel(const QuantizedWeights& weights,
                                           std::optional<Range> output_range) {
  return std::make_unique<AccurateKernel>(weights, output_range);
}

void OutlineAccurateMemory(int64_t depth, Outline& outline) {
  outline.prepared_bytes += depth * sizeof(Channel);
  outline.scratch_bytes += 2 * ScanWidth(depth) + ChannelMapBytes(depth);
}

}  // namespace kiln
