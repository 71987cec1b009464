// y[n, o, i * stride + k * dilation - padding] += x[n, c, i] * weight[c, o, k], within each group,
// on top of bias[o].

#include <algorithm>
#include <memory>
#include <string_view>
#include <tuple>

#include "absl/numeric/int128.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/ops/conv/transposed_kernel.h"
#include "core/ops/definitions.h"
#include "kiln/v1/op.pb.h"

namespace kiln {
namespace {

using Options = v1::ConvTranspose1d;

constexpr int64_t kMostChannelsFromNothing = 1 << 20;

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

Options WithDefaults(const v1::Op& op) {
  Options options;
  options.set_stride(1);
  options.set_padding(0);
  options.set_padding_out(0);
  options.set_dilation(1);
  options.set_groups(1);
  options.set_bias(true);
  options.MergeFrom(op.conv_transpose1d());
  return options;
}

void FillDefaults(v1::Op& op) { *op.mutable_conv_transpose1d() = WithDefaults(op); }

Ports GetPorts(const v1::Op& op) {
  Ports ports = {{.name = "x"}, {.name = "weight", .weight = true}};
  if (WithDefaults(op).bias()) ports.push_back({.name = "bias", .optional = true, .weight = true});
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
  return absl::OkStatus();
}

absl::Status CheckTypesAndRanks(const TensorSpec& x, const TensorSpec& weight,
                                const TensorSpec* bias) {
  if (!IsFloat(x.dtype) || x.dtype == DType::kFp64 || x.rank() != 3) {
    return Invalid("x must be FP32, BF16 or FP16 [batch, channels, length], but is ", x);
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
  if (!SizesMatch(x.shape[1], weight.shape[0])) {
    return Invalid("x ", FormatShape(x.shape), " has ", x.shape[1], " channels, but weight ",
                   FormatShape(weight.shape), " takes ", weight.shape[0],
                   "; its layout is [channels in, channels out / groups, kernel size]");
  }
  const int64_t inputs = std::max(x.shape[1], weight.shape[0]);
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
  const int64_t frames = x.shape[2];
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

bool IsKnown(const TensorSpec& spec) { return std::ranges::count(spec.shape, kUnknownSize) == 0; }

absl::StatusOr<Outline> Infer(const v1::Op& op, const NamedSpecs& tensors,
                              const OpLimits& /*limits*/) {
  const Options options = WithDefaults(op);
  const TensorSpec& x = tensors.at("x");
  const TensorSpec& weight = tensors.at("weight");
  const TensorSpec* bias = tensors.Find("bias");
  ABSL_RETURN_IF_ERROR(CheckOptions(options));
  ABSL_RETURN_IF_ERROR(CheckTypesAndRanks(x, weight, bias));
  ABSL_ASSIGN_OR_RETURN(const int64_t channels, OutputChannels(options, x, weight, bias));
  ABSL_ASSIGN_OR_RETURN(const int64_t length, OutputLength(options, x, weight));

  const TensorSpec y = {x.dtype, {x.shape[0], channels, length}};
  // Whatever the unknown sizes turn out to be, those that are known must not overflow.
  TensorSpec known = y;
  std::ranges::replace(known.shape, kUnknownSize, 0);
  if (!known.CheckedBytes().ok()) return Invalid("the size of y, ", y, ", overflows");

  Outline outline = {.outputs = {{"y", y}}, .scratch_bytes = TransposedKernel::ScratchBytes(known)};
  if (IsKnown(weight)) {
    const FilterSizes filter = SizesOf(options, weight.shape);
    outline.scratch_bytes_per_thread = TransposedKernel::ScratchBytesPerThread(filter);
    outline.prepared_bytes = TransposedWeights::Bytes(filter);
  }
  return outline;
}

absl::StatusOr<std::unique_ptr<Kernel>> Prepare(const v1::Op& op, const NamedTensors& weights,
                                                Context& context) {
  const Options options = WithDefaults(op);
  const Tensor& weight = weights.at("weight");
  return std::make_unique<TransposedKernel>(
      TransposedWeights::Pack(SizesOf(options, weight.shape()), weight, weights.Find("bias"),
                              context.buffers),
      Placement{options.stride(), options.dilation(), -options.padding()});
}

}  // namespace

const OpDefinition kConvTranspose1d = {GetPorts, Infer, Prepare, FillDefaults};

}  // namespace kiln
