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

namespace kiln {
namespace {

struct Channel {
  double Normalize(double x) const { return (x - mean) * scale + beta; }

  double mean;
  double scale;
  double beta;
};

// A range whose grid of `type` reaches to within half a step of `low` and `high`.
absl::StatusOr<Range> Cover(double low, double high, DType type) {
  // The floor keeps the step a normal FP32 number when every result is 0.
  const double magnitude = std::max({std::abs(low), std::abs(high), 0x1p-64});
  Range range;
  if (type == DType::kInt32) {
    // Only a symmetric range has a base that FP32 holds exactly, and makes code 0 mean 0.
    range.max = std::nextafter(static_cast<float>(magnitude), std::numeric_limits<float>::max());
    range.min = -range.max;
  } else {
    // One step is spare, since the low end moves down to a multiple of the step. With a finer step
    // than the floor, FP32's rounding of the ends would be a noticeable part of it.
    const double step = std::max((high - low) / 254, magnitude * 0x1p-14);
    const double min = std::floor(low / step) * step;
    range = {static_cast<float>(min), static_cast<float>(min + 255 * step)};
  }
  if (std::isfinite(range.max - range.min)) return range;
  return absl::InvalidArgumentError(
      absl::StrCat("results can run from ", low, " to ", high,
                   ", which is too wide for FP32; choose a range with output_min and output_max"));
}

class AccurateKernel final : public Kernel {
 public:
  AccurateKernel(const QuantizedWeights& weights, DType out_type, std::optional<Range> output_range,
                 Context& context)
      : output_range_(output_range), channels_(weights.depth()) {
    for (int64_t c = 0; c < weights.depth(); ++c) {
      const double gamma = weights.gamma ? (*weights.gamma)[c] : 1;
      channels_[c] = {weights.mean[c], gamma / std::sqrt(weights.variance[c] + weights.epsilon),
                      weights.beta[c]};
    }
    if (!channels_.empty()) map_.emplace(weights.mean.type, out_type, weights.depth(), context);
  }

  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                   Context& context) const override {
    const Tensor& t = inputs.at("t");
    Tensor& result = outputs.at("result");
    ABSL_ASSIGN_OR_RETURN(const Range t_range, ReadRange(inputs, t.dtype(), kInputRange));
    const Grid in(t_range, t.dtype());
    ABSL_ASSIGN_OR_RETURN(const Range range, ResultRange(in, result.dtype()));
    WriteResultRange(range, outputs);
    if (t.elements() == 0) return absl::OkStatus();

    // Codes are placed on the grid that a reader will derive from the range as it is returned.
    const Grid out(range, result.dtype());
    const double levels_per_unit = out.step == 0 ? 0 : 1 / out.step;
    const auto line = [&](int64_t c) {
      return Line{in.step * channels_[c].scale * levels_per_unit,
                  (channels_[c].Normalize(in.base) - out.base) * levels_per_unit};
    };
    map_->Run(line, t, result, context);
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<Range> ResultRange(const Grid& in, DType type) const {
    if (output_range_) return *output_range_;
    double low = channels_.empty() ? 0 : channels_[0].Normalize(in.base);
    double high = low;
    for (const Channel& channel : channels_) {
      for (const double x : {in.Value(0), in.Value(255)}) {
        low = std::min(low, channel.Normalize(x));
        high = std::max(high, channel.Normalize(x));
      }
    }
    return Cover(low, high, type);
  }

  std::optional<Range> output_range_;
  std::vector<Channel> channels_;
  // Absent if there are no channels.
  std::optional<ChannelMap> map_;
};

}  // namespace

std::unique_ptr<Kernel> MakeAccurateKernel(const QuantizedWeights& weights, DType out_type,
                                           std::optional<Range> output_range, Context& context) {
  return std::make_unique<AccurateKernel>(weights, out_type, output_range, context);
}

void OutlineAccurateMemory(int64_t depth, Outline& outline) {
  outline.prepared_bytes += depth * sizeof(Channel);
  ChannelMap::OutlineMemory(depth, outline);
}

}  // namespace kiln
