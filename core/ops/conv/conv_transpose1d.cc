// y[n, o, i * stride + k * dilation - padding] += x[n, c, i] * weight[c, o, k], within each group,
// on top of bias[o].
//
// Where that is the faster, it runs as an ordinary convolution with `stride` times the outputs:
// each of its pixels is `stride` frames of y. Otherwise it runs as TransposedKernel.

#include <algorithm>
#include <memory>
#include <optional>
#include <string_view>
#include <tuple>

#include "absl/numeric/int128.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/ops/conv/adapter.h"
#include "core/ops/conv/layer.h"
#include "core/ops/conv/transposed_kernel.h"
#include "core/ops/conv/window_options.h"
#include "core/ops/dnnl/fusion.h"
#include "core/ops/dnnl/precision.h"
#include "core/ops/registry.h"
#include "core/tensor/convert.h"
#include "kiln/v1/op.pb.h"

namespace kiln {
namespace {

using Options = v1::ConvTranspose1d;

constexpr int64_t kMostChannelsFromNothing = 1 << 20;

Options WithDefaults(const v1::Op& op) {
  Options options;
  options.set_stride(1);
  options.set_padding(0);
  options.set_padding_out(0);
  options.set_dilation(1);
  options.set_groups(1);
  options.set_bias(true);
  options.set_channels_last(false);
  options.MergeFrom(op.conv_transpose1d());
  return options;
}

void FillDefaults(v1::Op& op) { *op.mutable_conv_transpose1d() = WithDefaults(op); }

Ports GetPorts(const v1::Op& op) {
  Ports ports = {{.name = "x"}, {.name = "weight", .weight = true}};
  if (WithDefaults(op).bias()) ports.push_back({.name = "bias", .optional = true, .weight = true});
  if (op.conv_transpose1d().fusion().residual()) ports.push_back({.name = "residual"});
  return ports;
}

absl::Status CheckOptions(const Options& options) {
  for (const auto& [name, value, least] : {std::tuple{"stride", options.stride(), 1},
                                           {"padding", options.padding(), 0},
                                           {"padding_out", options.padding_out(), 0},
                                           {"dilation", options.dilation(), 1},
                                           {"groups", options.groups(), 1}}) {
    if (value < least) return Invalid(name, " must be at least ", least, ", but is ", value);
  }
  return CheckFusion(options.fusion(), /*takes_int8=*/false);
}

int ChannelAxis(const Options& options) { return options.channels_last() ? 2 : 1; }
int LengthAxis(const Options& options) { return options.channels_last() ? 1 : 2; }

absl::Status CheckTypesAndRanks(const Options& options, const TensorSpec& x,
                                const TensorSpec& weight, const TensorSpec* bias) {
  if (!IsFloat(x.dtype) || x.dtype == DType::kFp64 || x.rank() != 3) {
    return Invalid("x must be FP32, BF16 or FP16 [batch, ",
                   options.channels_last() ? "length, channels" : "channels, length", "], but is ",
                   x);
  }
  if (!IsFloat(weight.dtype) || weight.rank() != 3) {
    return Invalid("weight must be floats [channels in, channels out / groups, kernel size], ",
                   "but is ", weight);
  }
  if (bias != nullptr && (!IsFloat(bias->dtype) || bias->rank() != 1)) {
    return Invalid("bias must be floats [channels out], but is ", *bias);
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> OutputChannels(const Options& options, const TensorSpec& x,
                                       const TensorSpec& weight, const TensorSpec* bias) {
  const int64_t channels = x.shape[ChannelAxis(options)];
  if (!SizesMatch(channels, weight.shape[0])) {
    return Invalid("x ", FormatShape(x.shape), " has ", channels, " channels, but weight ",
                   FormatShape(weight.shape), " takes ", weight.shape[0],
                   "; its layout is [channels in, channels out / groups, kernel size]");
  }
  const int64_t inputs = std::max(channels, weight.shape[0]);
  if (inputs != kUnknownSize && inputs % options.groups() != 0) {
    return Invalid("groups is ", options.groups(), ", which does not divide the ", inputs,
                   " channels of x");
  }
  if (weight.shape[1] == kUnknownSize) return kUnknownSize;
  int64_t outputs = 0;
  if (__builtin_mul_overflow(weight.shape[1], options.groups(), &outputs)) {
    return Invalid("the number of output channels, ", weight.shape[1], " in each of ",
                   options.groups(), " groups, overflows");
  }
  // Each channel is given a bias, whose size nothing in the request would otherwise bound.
  if (inputs == 0 && outputs > kMostChannelsFromNothing) {
    return Invalid("the empty weight ", FormatShape(weight.shape), " makes ", outputs,
                   " channels, but may make at most ", kMostChannelsFromNothing);
  }
  if (bias != nullptr && !SizesMatch(bias->shape[0], outputs)) {
    return Invalid("bias has ", bias->shape[0], " elements, but weight ", FormatShape(weight.shape),
                   " with groups ", options.groups(), " makes ", outputs, " channels");
  }
  return outputs;
}

absl::StatusOr<int64_t> OutputLength(const Options& options, const TensorSpec& x,
                                     const TensorSpec& weight) {
  const int64_t frames = x.shape[LengthAxis(options)];
  const int64_t taps = weight.shape[2];
  if (taps == 0) {
    return Invalid("the kernel size must be at least 1, but weight is ", FormatShape(weight.shape));
  }
  if (frames == kUnknownSize || taps == kUnknownSize) return kUnknownSize;
  const absl::int128 uncut = absl::int128(frames - 1) * options.stride() +
                             absl::int128(taps - 1) * options.dilation() + 1 +
                             options.padding_out();
  const absl::int128 length = uncut - absl::int128(options.padding()) * 2;
  if (length >= 0 && uncut <= kMaxUncutLength) return static_cast<int64_t>(length);
  return Invalid("the output length ", length < 0 ? "is negative" : "overflows", ": (length ",
                 frames, " - 1) * stride ", options.stride(), " + dilation ", options.dilation(),
                 " * (kernel size ", taps, " - 1) + 1 + padding_out ", options.padding_out(),
                 " - 2 * padding ", options.padding(), " = ", length);
}

FilterSizes SizesOf(const Options& options, const Shape& weight) {
  return {.groups = options.groups(),
          .inputs = weight[0] / options.groups(),
          .outputs = weight[1],
          .taps = weight[2]};
}

// The ordinary convolution that does the same with no more products, if there is one and it is the
// faster way.
std::optional<ConvLayer> AsPolyphase(const Options& options, const FilterSizes& filter) {
  const DType precision = EffectivePrecision(RequestedPrecision(options.fusion()));
  const int64_t stride = options.stride();
  if (filter.groups != 1 || options.dilation() != 1 || filter.taps % stride != 0 ||
      filter.inputs == 0 || filter.outputs == 0) {
    return std::nullopt;
  }
  const int64_t taps = filter.taps / stride;
  ConvLayer layer = {
      .axes = 1,
      .groups = 1,
      .inputs = filter.inputs,
      .outputs = stride * filter.outputs,
      .slides = {Slide{}, Slide{.taps = taps, .before = taps - 1 - options.padding() / stride}},
      .precision = precision,
      .fusion = options.fusion(),
      .skipped = options.padding() % stride * filter.outputs,
      .pads_with_zeros = false,
      .phases = stride};
  // TransposedKernel is channels-first, which only a saving of products beats.
  const bool faster = options.channels_last() || precision != DType::kFp32 ||
                      (SuitsPaired(layer) && PairedTakesChannelsFirst(layer));
  return faster ? std::optional(std::move(layer)) : std::nullopt;
}

// Frame `phase` of a pixel takes the taps `phase`, `phase + stride`, ..., the last of them first.
ConvWeights PolyphaseWeights(const FilterSizes& filter, int64_t stride, const Tensor& weight,
                             const Tensor* bias) {
  const Tensor floats = Convert(weight, DType::kFp32);
  const std::vector<float> offsets = BiasOrZeros(bias, filter.outputs);
  ConvWeights weights = {Tensor::Allocate(floats.spec())};
  for (int64_t phase = 0; phase < stride; ++phase) {
    weights.bias.insert(weights.bias.end(), offsets.begin(), offsets.end());
  }
  // One output's weights stay in the cache for all its phases.
  const int64_t depth = filter.inputs * filter.taps / stride;
  for (int64_t output = 0; output < filter.outputs; ++output) {
    for (int64_t phase = 0; phase < stride; ++phase) {
      float* to =
          &weights.weight.mutable_values<float>()[(phase * filter.outputs + output) * depth];
      for (int64_t input = 0; input < filter.inputs; ++input) {
        const float* taps =
            &floats.values<float>()[(input * filter.outputs + output) * filter.taps];
        for (int64_t k = filter.taps - stride + phase; k >= 0; k -= stride) *to++ = taps[k];
      }
    }
  }
  return weights;
}

// Nothing if TransposedKernel can do it all.
std::optional<Adaptation> AdaptationOf(const Options& options) {
  if (!options.channels_last() && !options.has_fusion()) return std::nullopt;
  return Adaptation{.channels_last = options.channels_last(),
                    .kernel_channels_last = false,
                    .fusion = options.fusion()};
}

absl::StatusOr<Outline> Infer(const v1::Op& op, const NamedSpecs& tensors,
                              const OpLimits& /*limits*/) {
  const Options options = WithDefaults(op);
  const TensorSpec& x = tensors.at("x");
  const TensorSpec& weight = tensors.at("weight");
  const TensorSpec* bias = tensors.Find("bias");
  ABSL_RETURN_IF_ERROR(CheckOptions(options));
  ABSL_RETURN_IF_ERROR(CheckTypesAndRanks(options, x, weight, bias));
  ABSL_ASSIGN_OR_RETURN(const int64_t channels, OutputChannels(options, x, weight, bias));
  ABSL_ASSIGN_OR_RETURN(const int64_t length, OutputLength(options, x, weight));

  TensorSpec y = x;
  y.shape[ChannelAxis(options)] = channels;
  y.shape[LengthAxis(options)] = length;
  ABSL_RETURN_IF_ERROR(CheckResidual(tensors, y));
  ABSL_ASSIGN_OR_RETURN(const TensorSpec known_y, KnownPart("y", y));
  ABSL_ASSIGN_OR_RETURN(const TensorSpec known_x, KnownPart("x", x));

  Outline outline = {.outputs = {{"y", y}}};
  if (IsKnown(weight)) {
    const FilterSizes filter = SizesOf(options, weight.shape);
    if (const std::optional<ConvLayer> layer = AsPolyphase(options, filter)) {
      OutlineConv(*layer, options.channels_last(), known_x, known_y, outline);
      return outline;
    }
    outline.scratch_bytes_per_thread = TransposedKernel::ScratchBytesPerThread(filter);
    outline.prepared_bytes = TransposedWeights::Bytes(filter);
  }
  const std::optional<Adaptation> adaptation = AdaptationOf(options);
  outline.scratch_bytes =
      adaptation.has_value()
          ? adaptation->ScratchBytes(known_x, known_y, options.fusion().residual())
          : TransposedKernel::ScratchBytes(known_y);
  return outline;
}

absl::StatusOr<std::unique_ptr<Kernel>> Prepare(const v1::Op& op, const NamedTensors& weights,
                                                Context& context) {
  const Options options = WithDefaults(op);
  const Tensor& weight = weights.at("weight");
  const Tensor* bias = weights.Find("bias");
  const FilterSizes filter = SizesOf(options, weight.shape());
  if (const std::optional<ConvLayer> layer = AsPolyphase(options, filter)) {
    return PrepareConv(*layer, options.channels_last(),
                       PolyphaseWeights(filter, options.stride(), weight, bias), context);
  }
  std::unique_ptr<Kernel> kernel = std::make_unique<TransposedKernel>(
      TransposedWeights::Pack(filter, weight, bias, context.buffers),
      Placement{options.stride(), options.dilation(), -options.padding()});
  const std::optional<Adaptation> adaptation = AdaptationOf(options);
  return adaptation.has_value() ? Adapted(std::move(kernel), *adaptation) : std::move(kernel);
}

WeightOutputs TransposedWeightOutputs(const v1::Op& op) {
  return {.axis = 1, .groups = WithDefaults(op).groups()};
}

const RegisteredOp kConvTranspose1d(v1::Op::kConvTranspose1D,
                                    {.ports = GetPorts,
                                     .infer = Infer,
                                     .prepare = Prepare,
                                     .fill_defaults = FillDefaults,
                                     .axes = {.follow = FollowFirstAxis,
                                              .grows_in_steps = WindowsGrowInSteps},
                                     .rewrites = {.weight_outputs = TransposedWeightOutputs,
                                                  .channels_last = ChannelsLast::kPreferred}});

}  // namespace
}  // namespace kiln
