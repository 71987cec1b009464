// interpolate1d and interpolate2d. Each cell of y is a weighted sum of a few cells of x, down and
// then across. oneDNN's resampling has two of the five modes, does not align corners, and would be
// compiled for each size.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "core/ops/array/definition.h"
#include "core/ops/dense/checks.h"
#include "core/ops/parallel.h"
#include "core/ops/simd/as_fp32.h"
#include "core/ops/size_expression.h"

namespace kiln::spatial {
namespace {

const v1::Interpolate& Resampling(const v1::Op& op) { return AttributesAs<v1::Interpolate>(op); }
int ResampledAxes(const v1::Op& op) { return op.has_interpolate1d() ? 1 : 2; }
int FirstResampledAxis(const v1::Op& op) { return Resampling(op).channels_last() ? 1 : 2; }

// The cells of one axis of x that make one cell of y.
struct Taps {
  void Add(int64_t index, double weight) {
    indices[count] = index;
    weights[count++] = static_cast<float>(weight);
  }

  std::array<int64_t, 6> indices;
  std::array<float, 6> weights;
  int count = 0;
};

double CubicWeight(double distance) {
  constexpr double kA = -0.75;
  const double t = std::abs(distance);
  if (t < 1) return ((kA + 2) * t - (kA + 3)) * t * t + 1;
  return t < 2 ? kA * (((t - 5) * t + 8) * t - 4) : 0;
}

double LanczosWeight(double distance) {
  if (distance == 0) return 1;
  const double t = std::numbers::pi * distance;
  return std::abs(distance) < 3 ? 3 * std::sin(t) * std::sin(t / 3) / (t * t) : 0;
}

// For `cell` of an axis that is resampled from `from` cells to `to`.
Taps TapsOf(const v1::Interpolate& options, int64_t from, int64_t to, int64_t cell) {
  const double ratio = static_cast<double>(from) / to;
  const bool aligned = !options.has_align_corners() || options.align_corners();
  const double place =
      aligned ? cell * ((from - 1.0) / std::max<int64_t>(to - 1, 1)) : (cell + 0.5) * ratio - 0.5;
  const auto below = static_cast<int64_t>(std::floor(place));
  const auto within = [&](int64_t index) { return std::clamp<int64_t>(index, 0, from - 1); };
  Taps taps;
  if (options.mode() == v1::Interpolate::LINEAR) {
    const double share = std::max(place - within(below), 0.0);
    taps.Add(within(below), 1 - share);
    taps.Add(within(within(below) + 1), share);
  } else if (options.mode() == v1::Interpolate::CUBIC) {
    for (int64_t i = below - 1; i <= below + 2; ++i) taps.Add(within(i), CubicWeight(place - i));
  } else if (options.mode() == v1::Interpolate::LANCZOS) {
    double total = 0;
    for (int64_t i = within(below - 2); i <= within(below + 3); ++i)
      total += LanczosWeight(place - i);
    for (int64_t i = within(below - 2); i <= within(below + 3); ++i) {
      taps.Add(i, LanczosWeight(place - i) / total);
    }
  } else {
    const double shift = options.mode() == v1::Interpolate::NEAREST_EXACT ? 0.5 : 0;
    taps.Add(within(static_cast<int64_t>((cell + shift) * ratio)), 1);
  }
  return taps;
}

// Weighs the runs of `count` floats that `taps` picks from `x`, where they lie `pitch` apart.
void Blend(const Taps& taps, const float* x, int64_t pitch, int64_t count, float* y) {
  const float* first = x + taps.indices[0] * pitch;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) y[i] = taps.weights[0] * first[i];
  for (int tap = 1; tap < taps.count; ++tap) {
    const float* run = x + taps.indices[tap] * pitch;
    const float weight = taps.weights[tap];
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) y[i] += weight * run[i];
  }
}

// Blends the rows of `x` that `down` picks into `row`. If the new row is far shorter, it blends
// only the cells that `across` reads, so that the work follows the output's size.
void BlendRows(const Taps& down, std::span<const Taps> across, const float* x, int64_t channels,
               std::span<float> row) {
  const int64_t pitch = std::ssize(row);
  if (16 * std::ssize(across) * channels >= pitch) return Blend(down, x, pitch, pitch, row.data());
  for (const Taps& taps : across) {
    for (const int64_t cell : std::span(taps.indices).first(taps.count)) {
      Blend(down, x + cell * channels, pitch, channels, &row[cell * channels]);
    }
  }
}

absl::StatusOr<int64_t> ResampledSize(const v1::Interpolate& options, const NamedSpecs& tensors,
                                      int index, int64_t own) {
  if (!options.output_size().empty()) {
    return EvaluateSize("output_size", options.output_size(index % options.output_size_size()),
                        tensors);
  }
  const double scale = options.scale_factor(index % options.scale_factor_size());
  if (!std::isfinite(scale) || scale <= 0) {
    return Invalid("scale_factor has ", scale, ", but must be finite and above 0");
  }
  // The caller refuses a size that is too large.
  return own == kUnknownSize ? own : static_cast<int64_t>(std::min(own * scale, 0x1p62));
}

absl::StatusOr<Outline> InferInterpolate(const v1::Op& op, const NamedSpecs& tensors,
                                         const OpLimits& /*limits*/) {
  const v1::Interpolate& options = Resampling(op);
  const TensorSpec& x = tensors.at("x");
  const int axes = ResampledAxes(op);
  const char* cells = axes == 1 ? "L" : "H, W";
  ABSL_RETURN_IF_ERROR(dense::CheckData("x", x, x.rank() == axes + 2,
                                        options.channels_last()
                                            ? absl::StrCat("[N, ", cells, ", C]")
                                            : absl::StrCat("[N, C, ", cells, "]")));
  if (options.output_size().empty() == options.scale_factor().empty() ||
      options.output_size_size() + options.scale_factor_size() > axes) {
    return Invalid("it needs either output_size or scale_factor, with one value",
                   axes == 1 ? "" : " or two");
  }
  TensorSpec y = x;
  const int last = FirstResampledAxis(op) + axes - 1;
  for (int axis = FirstResampledAxis(op); axis <= last; ++axis) {
    ABSL_ASSIGN_OR_RETURN(
        y.shape[axis],
        ResampledSize(options, tensors, axis - FirstResampledAxis(op), x.shape[axis]));
    if (x.shape[axis] == 0 && y.shape[axis] > 0) {
      return Invalid("axis ", axis, " of x ", FormatShape(x.shape), " is empty");
    }
  }
  const int64_t row = array::Product(std::span(x.shape).subspan(last));
  return Outline{.outputs = {{"y", y}},
                 .scratch_bytes_per_thread = static_cast<size_t>(dense::BoundedProduct({row, 4})),
                 .scratch_bytes = WideningBytes(x) + WideningBytes(y) +
                                  dense::BoundedProduct({y.shape[last], sizeof(Taps)})};
}

absl::Status ComputeInterpolate(const v1::Op& op, const NamedTensors& inputs, NamedTensors& outputs,
                                Context& context) {
  const v1::Interpolate& options = Resampling(op);
  const Tensor x = Widened(inputs.at("x"), DType::kFp32, context);
  Tensor& y = outputs[0].value;
  // x is [planes, height, width, channels], whichever layout it has.
  const int first = FirstResampledAxis(op);
  const int last = first + ResampledAxes(op) - 1;
  const int64_t channels = options.channels_last() ? x.shape().back() : 1;
  const int64_t height = last > first ? x.shape()[first] : 1;
  const int64_t new_height = last > first ? y.shape()[first] : 1;
  const int64_t pitch = x.shape()[last] * channels;
  const int64_t new_pitch = y.shape()[last] * channels;
  std::vector<Taps> across(y.shape()[last]);
  for (int64_t cell = 0; cell < std::ssize(across); ++cell) {
    across[cell] = TapsOf(options, x.shape()[last], y.shape()[last], cell);
  }
  const int threads = ThreadsFor(y.elements(), context.threads, kElementsPerThread);
  WriteFloats(y, context, [&](float* out) {
    ParallelFor(threads, y.elements() / new_pitch, [&](int64_t begin, int64_t end) {
      std::vector<float> blended(last > first ? pitch : 0);
      Pacer pacer(context);
      for (int64_t row = begin; row < end && pacer.Allows(256 * new_pitch); ++row) {
        const float* source = x.values<float>().data() + row / new_height * height * pitch;
        if (last > first) {
          BlendRows(TapsOf(options, height, new_height, row % new_height), across, source, channels,
                    blended);
          source = blended.data();
        }
        for (int64_t cell = 0; cell < std::ssize(across); ++cell) {
          Blend(across[cell], source, channels, channels, out + row * new_pitch + cell * channels);
        }
      }
    });
  });
  return context.proceed();
}

std::string InterpolatedSize(const OpNode& node, int axis) {
  const v1::Interpolate& options = Resampling(node.op);
  const int index = axis - FirstResampledAxis(node.op);
  if (index < 0 || index >= ResampledAxes(node.op)) return absl::StrCat("x[", axis, "]");
  if (!options.output_size().empty())
    return options.output_size(index % options.output_size_size());
  const float scale = options.scale_factor(index % options.scale_factor_size());
  if (scale != std::trunc(scale) || scale > 1024) return "";
  return absl::StrCat("x[", axis, "] * ", static_cast<int>(scale));
}

constexpr OpDefinition kInterpolation = {
    .ports = XAndSizePorts,
    .infer = InferInterpolate,
    .prepare = array::PrepareComputing<ComputeInterpolate>,
    .axes = {.follow = FollowFirstAxis, .size_expression = InterpolatedSize},
    .rewrites = {.channels_last = ChannelsLast::kByAttribute}};

const RegisteredOp kInterpolate1d(v1::Op::kInterpolate1D, kInterpolation);
const RegisteredOp kInterpolate2d(v1::Op::kInterpolate2D, kInterpolation);

}  // namespace
}  // namespace kiln::spatial
