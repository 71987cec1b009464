// conv1d and conv2d. Within each group, and on top of bias[o]:
//
//   y[n, o, i] = sum over c and k of x[n, c, i * stride + k * dilation - padding] * weight[o, c, k]

#include <memory>

#include "absl/status/status_macros.h"
#include "core/ops/conv/layer.h"
#include "core/ops/conv/window_options.h"
#include "core/ops/dnnl/fusion.h"
#include "core/ops/dnnl/precision.h"
#include "core/ops/registry.h"
#include "core/tensor/convert.h"
#include "kiln/v1/op.pb.h"

namespace kiln {
namespace {

struct ConvOptions {
  WindowOptions window;
  int64_t groups;
  bool bias;
  const v1::Fusion& fusion;
};

template <typename Message>
ConvOptions ConvOptionsOf(const Message& conv, WindowOptions window) {
  window.channels_last = conv.channels_last();
  window.padding = ListOf(conv.padding());
  window.padding_same = conv.padding_same();
  return {std::move(window), conv.has_groups() ? conv.groups() : 1, !conv.has_bias() || conv.bias(),
          conv.fusion()};
}

ConvOptions ReadConv1d(const v1::Op& op) {
  const v1::Conv1d& conv = op.conv1d();
  return ConvOptionsOf(conv, {.axes = 1,
                              .kernel_size = ListOf(conv.has_kernel_size(), conv.kernel_size()),
                              .stride = ListOf(conv.has_stride(), conv.stride()),
                              .dilation = ListOf(conv.has_dilation(), conv.dilation())});
}

ConvOptions ReadConv2d(const v1::Op& op) {
  const v1::Conv2d& conv = op.conv2d();
  return ConvOptionsOf(conv, {.axes = 2,
                              .kernel_size = ListOf(conv.kernel_size()),
                              .stride = ListOf(conv.stride()),
                              .dilation = ListOf(conv.dilation())});
}

template <typename Message>
void WriteConvOptions(const ConvOptions& options, Message& conv) {
  conv.set_padding_same(options.window.padding_same);
  conv.set_groups(options.groups);
  conv.set_bias(options.bias);
  conv.set_channels_last(options.window.channels_last);
}

void FillConv1dDefaults(v1::Op& op) {
  const ConvOptions options = ReadConv1d(op);
  v1::Conv1d& conv = *op.mutable_conv1d();
  WriteConvOptions(options, conv);
  conv.set_stride(ForAxis(options.window.stride, 0));
  conv.set_dilation(ForAxis(options.window.dilation, 0));
}

void FillConv2dDefaults(v1::Op& op) {
  v1::Conv2d& conv = *op.mutable_conv2d();
  WriteConvOptions(ReadConv2d(op), conv);
  for (auto* list : {conv.mutable_stride(), conv.mutable_dilation()}) {
    while (list->size() < 2) list->Add(list->empty() ? 1 : int64_t{list->Get(0)});
  }
}

template <auto kRead>
Ports ConvPorts(const v1::Op& op) {
  const ConvOptions options = kRead(op);
  Ports ports = {{.name = "x"}, {.name = "weight", .weight = true}};
  if (options.bias) ports.push_back({.name = "bias", .optional = true, .weight = true});
  if (options.fusion.residual()) ports.push_back({.name = "residual"});
  return ports;
}

absl::Status CheckConvWeights(const WindowOptions& window, const TensorSpec& weight,
                              const TensorSpec* bias) {
  if (!IsFloat(weight.dtype) || weight.rank() != window.axes + 2) {
    return Invalid("weight must be floats [channels out, channels in / groups, ",
                   window.axes == 1 ? "kernel size" : "kernel height, kernel width", "], but is ",
                   weight);
  }
  ABSL_RETURN_IF_ERROR(KnownPart("weight", weight).status());
  if (std::ranges::count(weight.shape, 0) > 0) {
    return Invalid("weight must not be empty, but is ", FormatShape(weight.shape));
  }
  for (int axis = 0; axis < window.axes; ++axis) {
    const int64_t taps = weight.shape[axis + 2];
    if (!SizesMatch(taps, ForAxis(window.kernel_size, axis, kUnknownSize))) {
      return Invalid("kernel_size is ", FormatShape(window.kernel_size), ", but weight is ",
                     FormatShape(weight.shape));
    }
    if (taps > kMostWindowCells) {
      return Invalid("the kernel size must be at most ", kMostWindowCells, ", but is ", taps);
    }
  }
  if (bias != nullptr && (!IsFloat(bias->dtype) || bias->rank() != 1 ||
                          !SizesMatch(bias->shape[0], weight.shape[0]))) {
    return Invalid("bias must be floats [channels out], as for weight ", FormatShape(weight.shape),
                   ", but is ", *bias);
  }
  return absl::OkStatus();
}

absl::Status CheckConvChannels(const ConvOptions& options, const TensorSpec& x,
                               const Shape& weight) {
  const int64_t groups = options.groups;
  if (groups < 1) return Invalid("groups must be at least 1, but is ", groups);
  const int64_t channels = x.shape[options.window.channel_axis()];
  for (const auto& [name, count] : {std::pair{"x", channels}, {"y", weight[0]}}) {
    if (count != kUnknownSize && count % groups != 0) {
      return Invalid("groups is ", groups, ", which does not divide the ", count, " channels of ",
                     name);
    }
  }
  if (channels == kUnknownSize || SizesMatch(channels / groups, weight[1])) return absl::OkStatus();
  return Invalid("x ", FormatShape(x.shape), " has ", channels, " channels, but weight ",
                 FormatShape(weight), " takes ", weight[1],
                 groups == 1 ? "" : absl::StrCat(" in each of ", groups, " groups"));
}

ConvLayer ConvLayerOf(ConvOptions options, const Shape& weight) {
  options.window.kernel_size.assign(weight.begin() + 2, weight.end());
  return {.axes = options.window.axes,
          .groups = options.groups,
          .inputs = weight[1],
          .outputs = weight[0] / options.groups,
          .slides = options.window.slides(),
          .precision = EffectivePrecision(RequestedPrecision(options.fusion)),
          .fusion = options.fusion};
}

absl::StatusOr<TensorSpec> ConvolvedSpec(WindowOptions window, TensorSpec x, const Shape& weight) {
  window.kernel_size.assign(weight.begin() + 2, weight.end());
  for (int axis = 0; axis < window.axes; ++axis) {
    if (window.kernel_size[axis] == kUnknownSize) x.shape[window.spatial_axis(axis)] = kUnknownSize;
  }
  ABSL_ASSIGN_OR_RETURN(TensorSpec y, window.Windows(x));
  y.shape[window.channel_axis()] = weight[0];
  return y;
}

template <auto kRead>
absl::StatusOr<Outline> InferConv(const v1::Op& op, const NamedSpecs& tensors,
                                  const OpLimits& /*limits*/) {
  const ConvOptions options = kRead(op);
  const TensorSpec& x = tensors.at("x");
  const TensorSpec& weight = tensors.at("weight");
  ABSL_RETURN_IF_ERROR(options.window.Check(x));
  ABSL_RETURN_IF_ERROR(CheckFusion(options.fusion, /*takes_int8=*/false));
  ABSL_RETURN_IF_ERROR(CheckConvWeights(options.window, weight, tensors.Find("bias")));
  ABSL_RETURN_IF_ERROR(CheckConvChannels(options, x, weight.shape));
  ABSL_ASSIGN_OR_RETURN(const TensorSpec y, ConvolvedSpec(options.window, x, weight.shape));
  ABSL_RETURN_IF_ERROR(CheckResidual(tensors, y));
  ABSL_ASSIGN_OR_RETURN(const TensorSpec known_x, KnownPart("x", x));
  ABSL_ASSIGN_OR_RETURN(const TensorSpec known_y, KnownPart("y", y));

  Outline outline = {.outputs = {{"y", y}}};
  if (IsKnown(weight)) {
    OutlineConv(ConvLayerOf(options, weight.shape), options.window.channels_last, known_x, known_y,
                outline);
  }
  return outline;
}

template <auto kRead>
absl::StatusOr<std::unique_ptr<Kernel>> PrepareConvOp(const v1::Op& op, const NamedTensors& weights,
                                                      Context& context) {
  const ConvOptions options = kRead(op);
  const Tensor& weight = weights.at("weight");
  return PrepareConv(
      ConvLayerOf(options, weight.shape()), options.window.channels_last,
      {Convert(weight, DType::kFp32), BiasOrZeros(weights.Find("bias"), weight.shape()[0])},
      context);
}

template <auto kRead>
std::optional<Striding> ConvStriding(const OpNode& node, int axis) {
  WindowOptions window = kRead(node.op).window;
  const int spatial = axis - window.spatial_axis(0);
  const SizeList* weight = node.weights.Find("weight");
  if (weight == nullptr || spatial < 0 || spatial >= window.axes) return std::nullopt;
  window.kernel_size.assign(weight->begin() + 2, weight->end());
  const Slide slide = window.slides()[spatial + 2 - window.axes];
  if (slide.same && slide.dilation != 1) return std::nullopt;
  return Striding{.growth = slide.same ? 0 : slide.before + slide.after - slide.extent() + 1,
                  .stride = slide.stride};
}

WeightOutputs ConvWeightOutputs(const v1::Op& /*op*/) { return {.axis = 0}; }

template <auto kRead>
std::optional<ChangedDefault> FindChangedConv(BurnRelease release, const v1::Op& op,
                                              absl::FunctionRef<Shape()> weight) {
  WindowOptions window = kRead(op).window;
  if (!window.padding_same || release >= kStridedSame) return std::nullopt;
  const Shape shape = weight();
  window.kernel_size = shape.size() > 2 ? Shape(shape.begin() + 2, shape.end()) : Shape();
  return FindChangedSame(release, window);
}

template <auto kRead>
constexpr OpDefinition ConvDefinition(decltype(OpDefinition::fill_defaults) fill_defaults) {
  return {
      .ports = ConvPorts<kRead>,
      .infer = InferConv<kRead>,
      .prepare = PrepareConvOp<kRead>,
      .fill_defaults = fill_defaults,
      .axes = {.follow = FollowFirstAxis,
               .grows_in_steps = WindowsGrowInSteps,
               .striding = ConvStriding<kRead>},
      .rewrites = {.weight_outputs = ConvWeightOutputs, .channels_last = ChannelsLast::kPreferred},
      .burn = {.changed_default = FindChangedConv<kRead>}};
}

const RegisteredOp kConv1d(v1::Op::kConv1D, ConvDefinition<ReadConv1d>(FillConv1dDefaults));
const RegisteredOp kConv2d(v1::Op::kConv2D, ConvDefinition<ReadConv2d>(FillConv2dDefaults));

}  // namespace
}  // namespace kiln
