// conv3d, conv_transpose2d and conv_transpose3d.

#include <algorithm>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/numeric/int128.h"
#include "absl/status/status_macros.h"
#include "core/ops/conv/window_options.h"
#include "core/ops/dense/checks.h"
#include "core/ops/dnnl/fusion.h"
#include "core/ops/registry.h"
#include "core/ops/spatial/patch_conv.h"
#include "kiln/v1/op.pb.h"

namespace kiln::spatial {
namespace {

// As given. An empty list has its default.
struct VolumeOptions {
  int spatial_axis(int axis) const { return axis + (channels_last ? 1 : 2); }
  int channel_axis() const { return channels_last ? axes + 1 : 1; }
  int64_t before(int axis) const { return ForAxis(padding, axis, 0); }
  int64_t after(int axis) const {
    return std::ssize(padding) > axes ? padding[axes + axis] : before(axis);
  }

  int axes;
  bool transposed;
  bool channels_last;
  bool bias;
  int64_t groups;
  Shape stride;
  Shape dilation;
  Shape padding;
  const v1::Fusion& fusion;
  Shape padding_out = {};
  Shape kernel_size = {};
  bool padding_same = false;
};

VolumeOptions ReadVolume(const v1::Op& op) {
  const auto read = [&](const auto& conv) {
    return VolumeOptions{.axes = op.has_conv_transpose2d() ? 2 : 3,
                         .transposed = !op.has_conv3d(),
                         .channels_last = conv.channels_last(),
                         .bias = !conv.has_bias() || conv.bias(),
                         .groups = conv.has_groups() ? conv.groups() : 1,
                         .stride = ListOf(conv.stride()),
                         .dilation = ListOf(conv.dilation()),
                         .padding = ListOf(conv.padding()),
                         .fusion = conv.fusion()};
  };
  if (op.has_conv3d()) {
    VolumeOptions options = read(op.conv3d());
    options.kernel_size = ListOf(op.conv3d().kernel_size());
    options.padding_same = op.conv3d().padding_same();
    return options;
  }
  const auto& conv = AttributesAs<v1::ConvTranspose>(op);
  VolumeOptions options = read(conv);
  options.padding_out = ListOf(conv.padding_out());
  return options;
}

Ports VolumePorts(const v1::Op& op) {
  const VolumeOptions options = ReadVolume(op);
  Ports ports = {{.name = "x"}, {.name = "weight", .weight = true}};
  if (options.bias) ports.push_back({.name = "bias", .optional = true, .weight = true});
  if (options.fusion.residual()) ports.push_back({.name = "residual"});
  return ports;
}

absl::Status CheckVolumeList(std::string_view name, const Shape& list, int count, int64_t least) {
  if (list.size() > 1 && std::ssize(list) != count) {
    return Invalid(name, " must be one number or one for each spatial axis, but is ",
                   FormatShape(list));
  }
  for (const int64_t value : list) {
    if (value >= least && value <= kMostWindowCells) continue;
    return Invalid(name, " must be from ", least, " to ", kMostWindowCells, ", but is ", value);
  }
  return absl::OkStatus();
}

absl::Status CheckVolumeOptions(const VolumeOptions& options) {
  const bool both_ends = !options.transposed && std::ssize(options.padding) == 2 * options.axes;
  ABSL_RETURN_IF_ERROR(CheckVolumeList("kernel_size", options.kernel_size, options.axes, 1));
  ABSL_RETURN_IF_ERROR(CheckVolumeList("stride", options.stride, options.axes, 1));
  ABSL_RETURN_IF_ERROR(CheckVolumeList("dilation", options.dilation, options.axes, 1));
  ABSL_RETURN_IF_ERROR(
      CheckVolumeList("padding", options.padding, options.axes * (both_ends ? 2 : 1), 0));
  ABSL_RETURN_IF_ERROR(CheckVolumeList("padding_out", options.padding_out, options.axes, 0));
  if (options.padding_same && !options.padding.empty()) {
    return Invalid("give padding or padding_same, not both");
  }
  if (options.groups < 1) return Invalid("groups must be at least 1, but is ", options.groups);
  return CheckFusion(options.fusion, /*takes_int8=*/false);
}

absl::Status CheckVolumeWeight(const VolumeOptions& options, const TensorSpec& weight) {
  if (!IsFloat(weight.dtype) || weight.rank() != options.axes + 2 || !IsKnown(weight) ||
      weight.elements() == 0) {
    return Invalid("weight must be floats ",
                   options.transposed ? "[channels in, channels out / groups"
                                      : "[channels out, channels in / groups",
                   ", and ", options.axes, " kernel sizes] of fixed sizes above 0, but is ",
                   weight);
  }
  if (weight.shape[0] % options.groups != 0) {
    return Invalid("groups is ", options.groups,
                   ", which does not divide the first axis of weight ", FormatShape(weight.shape));
  }
  for (int axis = 0; axis < options.axes; ++axis) {
    const int64_t taps = weight.shape[axis + 2];
    if (taps != ForAxis(options.kernel_size, axis, taps)) {
      return Invalid("kernel_size is ", FormatShape(options.kernel_size), ", but weight is ",
                     FormatShape(weight.shape));
    }
    if (taps > kMostWindowCells) {
      return Invalid("the kernel size must be at most ", kMostWindowCells, ", but is ", taps);
    }
  }
  return absl::OkStatus();
}

PatchConv PatchConvOf(const VolumeOptions& options, SizeList weight) {
  const int64_t first = weight[0] / options.groups;
  PatchConv conv = {.transposed = options.transposed,
                    .channels_last = options.channels_last,
                    .axes = {},
                    .groups = options.groups,
                    .inputs = options.transposed ? first : weight[1],
                    .outputs = options.transposed ? weight[1] : first,
                    .fusion = options.fusion};
  for (int axis = 0; axis < options.axes; ++axis) {
    conv.axes[3 - options.axes + axis] = {weight[axis + 2], ForAxis(options.stride, axis),
                                          ForAxis(options.dilation, axis), options.before(axis),
                                          options.padding_same};
  }
  return conv;
}

// The size of a spatial axis of y, which is below 1 if it has no room for a window.
int64_t VolumeSize(const VolumeOptions& options, const PatchConv& conv, int axis, int64_t size) {
  const PatchAxis& slide = conv.axes[3 - options.axes + axis];
  const int64_t extent = slide.dilation * (slide.taps - 1) + 1;
  const int64_t padding =
      slide.same ? slide.SamePadding(size) : options.before(axis) + options.after(axis);
  if (size == 0) return 0;
  if (!options.transposed) {
    return size + padding < extent ? 0 : (size + padding - extent) / slide.stride + 1;
  }
  const absl::int128 grown = absl::int128(size - 1) * slide.stride + extent +
                             ForAxis(options.padding_out, axis, 0) - padding;
  // The caller refuses a size that is too large.
  return static_cast<int64_t>(std::min(grown, absl::int128(1) << 62));
}

absl::StatusOr<Outline> InferVolume(const v1::Op& op, const NamedSpecs& tensors,
                                    const OpLimits& /*limits*/) {
  const VolumeOptions options = ReadVolume(op);
  const TensorSpec& x = tensors.at("x");
  const TensorSpec& weight = tensors.at("weight");
  const char* cells = options.axes == 2 ? "H, W" : "D, H, W";
  ABSL_RETURN_IF_ERROR(CheckVolumeOptions(options));
  ABSL_RETURN_IF_ERROR(dense::CheckData("x", x, x.rank() == options.axes + 2,
                                        options.channels_last
                                            ? absl::StrCat("[N, ", cells, ", C]")
                                            : absl::StrCat("[N, C, ", cells, "]")));
  ABSL_RETURN_IF_ERROR(CheckVolumeWeight(options, weight));
  const PatchConv conv = PatchConvOf(options, weight.shape);
  if (!SizesMatch(x.shape[options.channel_axis()], conv.groups * conv.inputs)) {
    return Invalid("x ", FormatShape(x.shape), " has ", x.shape[options.channel_axis()],
                   " channels, but weight ", FormatShape(weight.shape), " takes ",
                   conv.groups * conv.inputs);
  }
  TensorSpec y = x;
  y.shape[options.channel_axis()] = conv.groups * conv.outputs;
  ABSL_RETURN_IF_ERROR(dense::CheckWeight(tensors, "bias", {conv.groups * conv.outputs}));
  for (int axis = 0; axis < options.axes; ++axis) {
    int64_t& size = y.shape[options.spatial_axis(axis)];
    if (size == kUnknownSize) continue;
    size = VolumeSize(options, conv, axis, size);
    if (size >= 1) continue;
    return Invalid("axis ", options.spatial_axis(axis), " of x ", FormatShape(x.shape),
                   " is too short for weight ", FormatShape(weight.shape), " with this padding");
  }
  ABSL_RETURN_IF_ERROR(CheckResidual(tensors, y));
  Outline outline = {.outputs = {{"y", y}}};
  ReservePatchConv(conv, tensors, outline);
  return outline;
}

absl::StatusOr<std::unique_ptr<Kernel>> PrepareVolume(const v1::Op& op, const NamedTensors& weights,
                                                      Context& context) {
  return PreparePatchConv(PatchConvOf(ReadVolume(op), weights.at("weight").shape()), weights,
                          context);
}

// Calls that spell the op alike share its packed weights.
void KeepVolumeOptions(v1::Op& /*op*/) {}

std::optional<Striding> VolumeStriding(const OpNode& node, int axis) {
  const VolumeOptions options = ReadVolume(node.op);
  const int spatial = axis - options.spatial_axis(0);
  const SizeList* weight = node.weights.Find("weight");
  if (options.transposed || weight == nullptr || spatial < 0 || spatial >= options.axes) {
    return std::nullopt;
  }
  const PatchAxis slide = PatchConvOf(options, *weight).axes[spatial];
  if (slide.same && slide.dilation != 1) return std::nullopt;
  const int64_t padding = options.before(spatial) + options.after(spatial);
  return Striding{.growth = slide.same ? 0 : padding - slide.dilation * (slide.taps - 1),
                  .stride = slide.stride};
}

WeightOutputs VolumeWeightOutputs(const v1::Op& op) {
  if (op.has_conv3d()) return {.axis = 0};
  return {.axis = 1, .groups = ReadVolume(op).groups};
}

constexpr OpDefinition kVolume = {
    .ports = VolumePorts,
    .infer = InferVolume,
    .prepare = PrepareVolume,
    .fill_defaults = KeepVolumeOptions,
    .axes = {.follow = FollowFirstAxis,
             .grows_in_steps = WindowsGrowInSteps,
             .striding = VolumeStriding},
    .rewrites = {.weight_outputs = VolumeWeightOutputs, .channels_last = ChannelsLast::kPreferred}};

const RegisteredOp kConv3d(v1::Op::kConv3D, kVolume);
const RegisteredOp kConvTranspose2d(v1::Op::kConvTranspose2D, kVolume);
const RegisteredOp kConvTranspose3d(v1::Op::kConvTranspose3D, kVolume);

}  // namespace
}  // namespace kiln::spatial
