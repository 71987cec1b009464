#include "core/ops/conv/panels.h"

#include <algorithm>
#include <bit>

#include "core/ops/dnnl/fusion.h"
#include "core/ops/dnnl/primitive_cache.h"

namespace kiln {
namespace {

// Beyond these, sliding would stage far more than it uses, or compile long code. With few channels,
// oneDNN's inner loop is too short.
constexpr int64_t kMostSlidingTaps = 64;
constexpr int64_t kMostSlidingExtent = 512;
constexpr int64_t kLeastSlidingChannels = 8;

// A layer with more weights or outputs is cut into panels, which fit the L2 cache and which threads
// can share out. A panel's outputs must be copied to y, but that then costs little.
constexpr int64_t kMostWholeWeights = 128 << 10;
constexpr int64_t kMostWholeOutputs = 1024;
constexpr int64_t kPanelOutputs = 64;

// A tile's inputs and outputs, and its multiply-adds: about 100 microseconds.
constexpr int64_t kWantedTileElements = 32 << 10;
constexpr int64_t kWantedTileWork = 4 << 20;
// Fewer pixels would not repay the reading of the weights, unless the tile is enormous.
constexpr int64_t kLeastTilePixels = 128;
constexpr int64_t kMostTilePixels = 768;
constexpr int64_t kMostTileElements = 1 << 20;

// A convolution holds 50 to 170 KiB.
constexpr size_t kTileConvolutionBytes = 128 << 10;
constexpr size_t kPackerBytes = 32 << 10;

using Tag = dnnl::memory::format_tag;
constexpr auto kDnnlFloat = dnnl::memory::data_type::f32;

dnnl::memory::dims PanelDims(const PanelSizes& sizes) {
  return {sizes.width, sizes.channels, sizes.slide.taps};
}

}  // namespace

int64_t RoundUpTile(int64_t pixels) {
  const auto power = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(pixels, 8)));
  return power > 8 && pixels <= power / 4 * 3 ? power / 4 * 3 : power;
}

PanelSizes PanelSizes::Of(const ConvLayer& layer) {
  const Slide& along = layer.slides[1];
  // oneDNN multiplies BF16 in pairs, and pairs an odd last channel with the next pixel's first. The
  // weight of 0 that it gives that one does not hide a NaN or an infinity.
  const int64_t together = layer.precision == DType::kBf16 ? 2 : 1;
  PanelSizes sizes = {
      .sliding = layer.axes == 1 && layer.groups == 1 && layer.inputs % together == 0 &&
                 layer.inputs >= kLeastSlidingChannels && along.stride <= along.taps &&
                 along.taps <= kMostSlidingTaps && along.extent() <= kMostSlidingExtent,
      .channels = RoundUp(layer.depth(), together),
      .width = layer.outputs};
  if (sizes.sliding) {
    sizes.slide = {along.taps, along.stride, along.taps > 1 ? along.dilation : 1};
    sizes.channels = layer.inputs;
  }
  if (layer.outputs > kPanelOutputs &&
      (layer.outputs > kMostWholeOutputs || layer.outputs * layer.depth() > kMostWholeWeights)) {
    sizes.width =
        RoundUp(DivideUp(layer.outputs, DivideUp(layer.outputs, kPanelOutputs)), kFrameMultiple);
    // Below 64 pixels oneDNN wants another layout for a convolution of one tap, but not for one
    // that steps over the rows of each patch.
    if (const int64_t rows = layer.slides[0].taps;
        rows <= kMostSlidingTaps && !sizes.sliding && layer.depth() / rows % together == 0) {
      sizes.slide = {.taps = rows, .stride = rows};
      sizes.channels /= rows;
    }
  }
  sizes.panels = DivideUp(layer.outputs, sizes.width);

  const int64_t read = sizes.slide.stride * sizes.channels;
  const int64_t wanted = std::min(kWantedTileElements / (read + sizes.width),
                                  kWantedTileWork / (layer.depth() * sizes.width));
  sizes.pixels = RoundUpTile(
      std::min(std::clamp(wanted, kLeastTilePixels, kMostTilePixels), kMostTileElements / read));
  return sizes;
}

size_t ConvPanels::Bytes(const ConvLayer& layer) {
  const PanelSizes sizes = PanelSizes::Of(layer);
  // oneDNN fills up its blocks of 8 to 64 outputs, and of 32 BF16 inputs.
  const int64_t outputs = RoundUp(sizes.width, kFrameMultiple) * 5 / 4;
  const int64_t inputs = RoundUp(sizes.channels, layer.precision == DType::kFp32 ? 16 : 32);
  const size_t weights = inputs * sizes.slide.taps * ElementSize(layer.precision);
  return layer.groups * sizes.panels * outputs * (weights + sizeof(float));
}

size_t ConvPanels::ScratchpadBytes(const PanelSizes& sizes) {
  // At worst oneDNN gathers patches itself, and keeps its sums apart.
  const int64_t pixel = sizes.channels * sizes.slide.taps + sizes.width;
  return (64 << 10) + sizes.pixels * pixel * sizeof(float);
}

ConvPanels::ConvPanels(const ConvLayer& layer, const ConvWeights& weights, Context& context)
    : layer_(layer),
      sizes_(PanelSizes::Of(layer)),
      layout_(Compiled(sizes_.pixels, context)->descriptor().weights_desc(0)),
      panel_bytes_(RoundUp(layout_.get_size(), 64)),
      weights_(AllocateBuffer(layer.groups * sizes_.panels * panel_bytes_)),
      bias_(layer.groups * sizes_.panels * sizes_.width) {
  const dnnl::memory::desc plain(PanelDims(sizes_), kDnnlFloat, Tag::owi);
  const std::vector<uint8_t> blob = dnnl::memory::desc(layout_).get_blob();
  PrimitiveCache::Key key = {"panel packer", {blob.begin(), blob.end()}};
  const auto packer = context.primitives.Get(key, [&] {
    return Primitive(
        dnnl::reorder::primitive_desc(CpuEngine(), plain, CpuEngine(), layout_, SharedAttributes()),
        kPackerBytes);
  });
  Execution pack(*packer, context.buffers);

  const int64_t taps = layer.taps();
  std::vector<float> panel(sizes_.width * sizes_.patch());
  for (int64_t index = 0; index < layer.groups * sizes_.panels; ++index) {
    const Interval outputs = Piece(index % sizes_.panels, sizes_.width, layer.outputs);
    const int64_t first = index / sizes_.panels * layer.outputs + outputs.begin;
    float* to = panel.data();
    for (int64_t output = first; output < first + outputs.size(); ++output) {
      const float* from = &weights.weight.values<float>()[output * layer.depth()];
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (int64_t input = 0; input < layer.inputs; ++input) *to++ = from[input * taps + tap];
      }
      to = std::fill_n(to, sizes_.patch() - layer.depth(), 0.0F);
    }
    std::fill(to, panel.data() + panel.size(), 0.0F);
    pack.Bind(DNNL_ARG_SRC, panel.data())
        .Bind(DNNL_ARG_DST, weights_.get() + index * panel_bytes_)
        .Run();
    std::copy_n(&weights.bias[first], outputs.size(), &bias_[index * sizes_.width]);
  }
}

dnnl::convolution_forward::primitive_desc ConvPanels::Described(int64_t pixels) const {
  const Slide& slide = sizes_.slide;
  const dnnl::memory::data_type type = DnnlType(layer_.precision);
  dnnl::primitive_attr attributes = SharedAttributes();
  attributes.set_post_ops(PostOpsOf(layer_.fusion));
  return {CpuEngine(),
          dnnl::prop_kind::forward_inference,
          dnnl::algorithm::convolution_direct,
          {{1, sizes_.channels, sizes_.Frames(pixels)}, type, Tag::nwc},
          {PanelDims(sizes_), type, Tag::any},
          {{sizes_.width}, kDnnlFloat, Tag::a},
          {{1, sizes_.width, pixels}, kDnnlFloat, Tag::nwc},
          {slide.stride},
          {slide.dilation - 1},
          {0},
          {0},
          attributes};
}

std::shared_ptr<const Primitive> ConvPanels::Compiled(int64_t pixels, Context& context) const {
  const Slide& slide = sizes_.slide;
  PrimitiveCache::Key key = {"tile convolution",
                             {pixels, sizes_.channels, sizes_.width, slide.taps, slide.stride,
                              slide.dilation, static_cast<int64_t>(layer_.precision)}};
  AddToKey(layer_.fusion, key);
  return context.primitives.Get(key, [&] {
    auto descriptor = Described(pixels);
    // A whole tile chose the layout, so the search ends there at the latest.
    while (pixels < sizes_.pixels && descriptor.weights_desc() != layout_) {
      pixels = RoundUpTile(pixels + 1);
      descriptor = Described(pixels);
    }
    return Primitive(descriptor, kTileConvolutionBytes);
  });
}

ConvPanels::Multiplier ConvPanels::For(int64_t pixels, Context& context) const {
  auto primitive = Compiled(pixels, context);
  const int64_t made = primitive->descriptor().dst_desc(0).get_dims().back();
  return {std::move(primitive), made};
}

void ConvPanels::Bind(int64_t panel, Execution& execution) const {
  execution.Bind(DNNL_ARG_WEIGHTS, weights_.get() + panel * panel_bytes_)
      .Bind(DNNL_ARG_BIAS, &bias_[panel * sizes_.width]);
}

}  // namespace kiln
