// Mode TENSORFLOW of quantized_batch_norm: TensorFlow's 32-bit fixed-point arithmetic, with 11 bits
// after the point, and every rounding and overflow that Google's own wheel has.

#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/ops/parallel.h"
#include "core/ops/quantized/batch_norm_kernels.h"
#include "core/ops/quantized/loops.h"
#include "core/ops/simd/streaming.h"

namespace kiln {
namespace {

constexpr Range kFixedPointRange = {-0x1p20, 0x1p20};
constexpr double kOne = 1 << kFractionBits;

// `value` in fixed point, short of the truncation that completes its rounding. The result's range
// is cut into 2^32 - 1 steps, so the factor falls just short of kOne and ties go toward zero.
double Untruncated(float value) {
  const double scaled = value * (kOne - 0x1p-21);
  // Adding a whole half would carry the double just below a half up to 1.
  return scaled + std::copysign(0x1.fffffffffffffp-2, scaled);
}

// `value` in fixed point, before it is held to 32 bits.
double Unbounded(float value) { return std::trunc(Untruncated(value)); }

// TensorFlow passes through a 64-bit integer, and what overflows that comes out lowest.
int32_t Saturate(double fixed) {
  if (!(fixed + 0x1p31 < 0x1p63)) return INT32_MIN;
  return static_cast<int32_t>(std::clamp<double>(fixed, INT32_MIN, INT32_MAX));
}

bool FitsInt32(double value) { return value >= INT32_MIN && value <= INT32_MAX; }

struct FixedChannel {
  bool Overflows(double x) const {
    const double product = x * scale;
    if (!FitsInt32(product) || !FitsInt32(offset)) return true;
    const int32_t truncated = static_cast<int32_t>(product) / (1 << kFractionBits);
    return !FitsInt32(truncated + offset);
  }

  // Both Unbounded().
  double scale;
  double offset;
};

// Unbounded() of what a code of t stands for. It never falls as the code rises.
double FixedInput(const Grid& grid, int code) {
  return Unbounded(static_cast<float>(grid.Value(code)));
}

// Every run does this, so the usual case is a loop that the compiler vectorizes.
std::array<int32_t, 256> TabulateInputs(const Grid& grid) {
  std::array<int32_t, 256> inputs;
  if (FitsInt32(FixedInput(grid, 0)) && FitsInt32(FixedInput(grid, 255))) {
    for (int code = 0; code < 256; ++code) {
      inputs[code] = static_cast<int32_t>(Untruncated(static_cast<float>(grid.Value(code))));
    }
  } else {
    for (int code = 0; code < 256; ++code) inputs[code] = Saturate(FixedInput(grid, code));
  }
  return inputs;
}

class FixedPointKernel final : public Kernel {
 public:
  explicit FixedPointKernel(const QuantizedWeights& weights)
      : depth_(weights.depth()),
        channels_(depth_),
        scales_(depth_ + kCodeStride),
        offsets_(depth_ + kCodeStride) {
    for (int64_t c = 0; c < depth_; ++c) {
      float scale = 1 / std::sqrt(static_cast<float>(weights.variance[c]) + weights.epsilon);
      if (weights.gamma) scale *= static_cast<float>((*weights.gamma)[c]);
      // Rounded twice, as is Grid::Value(). Builds of TensorFlow that fuse the two differ.
      const float offset =
          static_cast<float>(weights.beta[c]) - static_cast<float>(weights.mean[c]) * scale;
      channels_[c] = {Unbounded(scale), Unbounded(offset)};
      scales_[c] = Saturate(channels_[c].scale);
      offsets_[c] = Saturate(channels_[c].offset);
    }
    for (size_t c = depth_; c < scales_.size(); ++c) {
      scales_[c] = scales_[c - depth_];
      offsets_[c] = offsets_[c - depth_];
    }
    short_factors_.resize(scales_.size());
    short_addends_.resize(scales_.size());
    for (size_t c = 0; c < scales_.size(); ++c) {
      const std::optional<ShortChannel> channel = ShortChannel::Of(scales_[c], offsets_[c]);
      if (!channel) {
        short_factors_.clear();
        break;
      }
      short_factors_[c] = channel->factors;
      short_addends_[c] = channel->addend;
    }
  }

  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                   Context& context) const override {
    ABSL_ASSIGN_OR_RETURN(const Range t_range, ReadRange(inputs, DType::kUint8, kInputRange));
    WriteResultRange(kFixedPointRange, outputs);
    const std::span<const uint8_t> t = inputs.at("t").values<uint8_t>();
    if (t.empty()) return absl::OkStatus();

    const Grid grid(t_range, DType::kUint8);
    const FixedPointTables tables = {
        .grid = grid,
        .inputs = TabulateInputs(grid),
        .scales = scales_.data(),
        .offsets = offsets_.data(),
        .short_factors = short_factors_.empty() ? nullptr : short_factors_.data(),
        .short_addends = short_addends_.data(),
        .depth = depth_};
    int32_t* result = outputs.at("result").mutable_values<int32_t>().data();
    const int64_t count = std::ssize(t);
    const int64_t tasks = (count + kCodesPerTask - 1) / kCodesPerTask;
    const bool stream = IsWorthStreaming(count * sizeof(int32_t));
    ParallelFor(context.threads, tasks, [&](int64_t begin, int64_t end) {
      FixedPointBatchNorm(tables, t.data(), result,
                          {begin * kCodesPerTask, std::min(end * kCodesPerTask, count), stream});
    });
    WarnOfOverflow(grid, t, context);
    return absl::OkStatus();
  }

 private:
  // A channel overflows at its lowest or highest code if at any. The data is read again only when
  // the parameters leave that possible.
  void WarnOfOverflow(const Grid& grid, std::span<const uint8_t> t, Context& context) const {
    const double least = FixedInput(grid, 0);
    const double most = FixedInput(grid, 255);
    if (std::ranges::none_of(channels_, [&](const FixedChannel& channel) {
          return channel.Overflows(least) || channel.Overflows(most);
        })) {
      return;
    }
    const int64_t width = std::min(ScanWidth(depth_), std::ssize(t));
    const Buffer scratch = context.buffers.Allocate(2 * width);
    auto* lowest = reinterpret_cast<uint8_t*>(scratch.get());
    uint8_t* highest = lowest + width;
    ColumnExtremes(t, DType::kUint8, width, lowest, highest);
    for (int64_t column = 0; column < width; ++column) {
      const FixedChannel& channel = channels_[column % depth_];
      for (const double x : {FixedInput(grid, lowest[column]), FixedInput(grid, highest[column])}) {
        if (!channel.Overflows(x)) continue;
        context.warnings.push_back(
            {"wrapped",
             absl::StrCat("quantized_batch_norm: channel ", column % depth_,
                          " has wrapped or saturated, as in TensorFlow: it computes ", x / kOne,
                          " * ", channel.scale / kOne, " + ", channel.offset / kOne,
                          ", but the product must stay within 512 and the sum within 1048576; "
                          "mode ACCURATE has no such limits")});
        return;
      }
    }
  }

  int64_t depth_;
  std::vector<FixedChannel> channels_;
  // Aligned, since a vector loaded across two cache lines takes twice as long.
  hwy::AlignedVector<int32_t> scales_;
  hwy::AlignedVector<int32_t> offsets_;
  hwy::AlignedVector<int32_t> short_factors_;
  hwy::AlignedVector<int32_t> short_addends_;
};

}  // namespace

std::unique_ptr<Kernel> MakeFixedPointKernel(const QuantizedWeights& weights) {
  return std::make_unique<FixedPointKernel>(weights);
}

void OutlineFixedPointMemory(int64_t depth, Outline& outline) {
  outline.prepared_bytes +=
      depth * sizeof(FixedChannel) + (depth + kCodeStride) * 4 * sizeof(int32_t);
  outline.scratch_bytes += 2 * ScanWidth(depth);
}

}  // namespace kiln
