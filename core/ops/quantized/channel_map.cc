#include "core/ops/quantized/channel_map.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/ops/dnnl/primitive_cache.h"
#include "core/ops/parallel.h"
#include "core/ops/quantized/range.h"

namespace kiln {
namespace {

using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
using Type = dnnl::memory::data_type;

// Every weight of the convolution. Not 1, which oneDNN may halve for INT8 input without VNNI.
constexpr int8_t kWeight = 2;

// What oneDNN could have mapped in the time that it takes to begin a call.
constexpr int64_t kCallElements = 1 << 13;
// A block stays in the L2 cache while oneDNN passes over it for one group of channels after
// another.
constexpr int64_t kMostBlockBytes = 640 << 10;
// A pass takes at most this many channels. The CPU's prefetcher does badly with the gaps that
// several passes leave, so the blocks of a run too large for the caches are fetched beforehand.
constexpr int64_t kPassChannels = 64;
constexpr int64_t kUncachedBytes = 8 << 20;
constexpr int64_t kLineBytes = 64;
constexpr int64_t kTaskElements = 1 << 18;
constexpr size_t kPrimitiveBytes = 64 << 10;

// The direct form, slope * code + offset, cancels digits when a line is steep. With FP32's 24 bits
// and codes below 2^8, this slope costs an INT32 result up to 3,500 codes of the 4,295 allowed.
constexpr double kSteepestDirectSlope = 0x1p27;

int64_t Width(int64_t depth) {
  if (depth >= 64 || depth == 0) return depth;
  int64_t width = std::lcm(depth, 16);
  while (width < 64) width *= 2;
  return width;
}

Layout WeightsLayout(int64_t width, Tag tag) { return {{width, 1, 1, 1, 1}, Type::s8, tag}; }

// out = value + slope * (in - center), in codes.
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
  const int center = static_cast<int>(std::lround(std::clamp(nearest, 0.0, 255.0)));
  // The center is the code whose result is nearest the middle of the output. So if either clamp
  // bites, every other code saturates, and on the same side before and after.
  const double slope = std::clamp(line.slope, -2 * count, 2 * count);
  const double value =
      std::clamp(line.value + line.slope * (center - line.pivot), middle - count, middle + count);
  return {static_cast<float>(center + LowestCode(from)), static_cast<float>(slope),
          value + LowestCode(to)};
}

}  // namespace

// What the convolution does to sum = kWeight * code, for each of its channels:
//   direct:   sum * scale + offset
//   centered: (sum + shift) * scale + offset, which takes twice as long
struct ChannelMap::Coefficients {
  Buffer storage;
  float* shift;
  float* scale;
  float* offset;
  bool centered = false;
};

ChannelMap::ChannelMap(DType from, DType to, int64_t depth, Context& context)
    : from_(from),
      to_(to),
      depth_(depth),
      width_(Width(depth)),
      vector_layout_({width_}, Type::f32, Tag::a) {
  // oneDNN chooses a layout for one row, and blocks of every size are then held to it.
  weights_layout_ = Convolution(1, false, context)->descriptor().weights_desc(0);
  const auto reorder = context.primitives.Get(
      {"channel map weights", {width_, static_cast<int>(from_), static_cast<int>(to_)}}, [&] {
        const Layout plain = WeightsLayout(width_, Tag::goihw);
        return Primitive(dnnl::reorder::primitive_desc(CpuEngine(), plain, CpuEngine(),
                                                       weights_layout_, SharedAttributes()),
                         kPrimitiveBytes);
      });
  const std::vector<int8_t> plain(width_, kWeight);
  weights_ = AllocateBuffer(weights_layout_.get_size());
  Execution(*reorder, context.buffers)
      .Bind(DNNL_ARG_FROM, plain.data())
      .Bind(DNNL_ARG_TO, weights_.get())
      .Run();
}

void ChannelMap::OutlineMemory(int64_t depth, Outline& outline) {
  // oneDNN pads channels to its vectors.
  const size_t width = Width(depth) + 64;
  // A weight, its compensation for INT8 input, and its plain copy while it is packed.
  outline.prepared_bytes += width * (1 + sizeof(int32_t) + 1);
  // The coefficients, and a partial row in and out.
  outline.scratch_bytes += width * (3 * sizeof(float) + 1 + sizeof(int32_t));
  // oneDNN's scratchpad: at most padded copies of the bias, the scales and the compensation.
  outline.scratch_bytes_per_thread += width * 3 * sizeof(float) + 4096;
}

ChannelMap::Coefficients ChannelMap::Fit(absl::FunctionRef<Line(int64_t)> line,
                                         BufferPool& buffers) const {
  Coefficients fit{buffers.Allocate(3 * width_ * sizeof(float))};
  fit.shift = reinterpret_cast<float*>(fit.storage.get());
  fit.scale = fit.shift + width_;
  fit.offset = fit.scale + width_;
  for (int64_t c = 0; c < depth_ && to_ == DType::kInt32 && !fit.centered; ++c) {
    fit.centered = std::abs(line(c).slope) > kSteepestDirectSlope;
  }
  for (int64_t c = 0; c < depth_; ++c) {
    const auto [center, slope, value] = Center(line(c), from_, to_);
    fit.shift[c] = -kWeight * center;
    fit.scale[c] = slope / kWeight;
    // From the slope as rounded, so that its error counts only over the distance from the center.
    fit.offset[c] = static_cast<float>(fit.centered ? value : value - double{slope} * center);
  }
  for (float* values : {fit.shift, fit.scale, fit.offset}) {
    for (int64_t c = depth_; c < width_; ++c) values[c] = values[c - depth_];
  }
  return fit;
}

std::shared_ptr<const Primitive> ChannelMap::Convolution(int64_t rows, bool centered,
                                                         Context& context) const {
  const PrimitiveCache::Key key = {
      "channel map", {width_, rows, static_cast<int>(from_), static_cast<int>(to_), centered}};
  return context.primitives.Get(key, [&] {
    dnnl::primitive_attr attributes = SharedAttributes();
    if (centered) {
      const Layout channels({1, width_, 1, 1}, Type::f32, Tag::nhwc);
      dnnl::post_ops steps;
      steps.append_binary(dnnl::algorithm::binary_mul, channels);
      steps.append_binary(dnnl::algorithm::binary_add, channels);
      attributes.set_post_ops(steps);
    } else {
      attributes.set_scales_mask(DNNL_ARG_WEIGHTS, 0b11);
    }
    const dnnl::memory::dims shape = {1, width_, 1, rows};
    const auto describe = [&](const Layout& weights) {
      return dnnl::convolution_forward::primitive_desc(
          CpuEngine(), dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct,
          Layout(shape, DnnlType(from_), Tag::nhwc), weights, vector_layout_,
          Layout(shape, DnnlType(to_), Tag::nhwc), /*strides=*/{1, 1}, /*padding_l=*/{0, 0},
          /*padding_r=*/{0, 0}, attributes);
    };
    // For INT8 input, oneDNN's AVX-512 kernel declines any layout that it is told, even its own.
    auto descriptor = describe(WeightsLayout(width_, Tag::any));
    if (weights_ != nullptr && descriptor.weights_desc() != weights_layout_) {
      descriptor = describe(weights_layout_);
    }
    return Primitive(descriptor, kPrimitiveBytes);
  });
}

void ChannelMap::RunBlocks(const Coefficients& coefficients, const std::byte* in, std::byte* out,
                           int64_t rows, int64_t blocks, Context& context) const {
  const auto primitive = Convolution(rows, coefficients.centered, context);
  Execution execution(*primitive, context.buffers);
  execution.Bind(DNNL_ARG_WEIGHTS, weights_.get());
  if (coefficients.centered) {
    execution.Bind(DNNL_ARG_BIAS, coefficients.shift)
        .Bind(DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1, coefficients.scale)
        .Bind(DNNL_ARG_ATTR_MULTIPLE_POST_OP(1) | DNNL_ARG_SRC_1, coefficients.offset);
  } else {
    execution.Bind(DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, vector_layout_, coefficients.scale)
        .Bind(DNNL_ARG_BIAS, coefficients.offset);
  }
  const int64_t in_bytes = rows * width_;
  const int64_t out_bytes = in_bytes * ElementSize(to_);
  const bool fetch = width_ > kPassChannels && blocks * (in_bytes + out_bytes) >= kUncachedBytes;
  for (; blocks > 0; --blocks, in += in_bytes, out += out_bytes) {
    if (fetch) {
      // For reading, into the L2 cache.
      for (int64_t i = 0; i < in_bytes; i += kLineBytes) __builtin_prefetch(in + i, 0, 2);
      for (int64_t i = 0; i < out_bytes; i += kLineBytes) __builtin_prefetch(out + i, 0, 2);
    }
    execution.Bind(DNNL_ARG_SRC, in).Bind(DNNL_ARG_DST, out).Run();
  }
}

// Blocks are falling powers of two. The last goes over some rows again if that saves calls.
void ChannelMap::RunRows(const Coefficients& coefficients, const std::byte* in, std::byte* out,
                         int64_t rows, Context& context) const {
  const int64_t most = std::max<int64_t>(kMostBlockBytes / (1 + ElementSize(to_)) / width_, 1);
  for (int64_t row = 0; row < rows;) {
    const int64_t left = rows - row;
    int64_t block = std::bit_ceil<uint64_t>(left);
    if (block <= std::min(rows, most) && (block - left) * width_ <= kCallElements) {
      row = rows - block;
    } else {
      block = std::bit_floor<uint64_t>(std::min(left, most));
    }
    const int64_t blocks = (rows - row) / block;
    const int64_t start = row * width_;
    RunBlocks(coefficients, in + start, out + start * ElementSize(to_), block, blocks, context);
    row += blocks * block;
  }
}

void ChannelMap::Run(absl::FunctionRef<Line(int64_t channel)> line, const Tensor& in, Tensor& out,
                     Context& context) const {
  const Coefficients coefficients = Fit(line, context.buffers);
  const std::byte* source = in.bytes().data();
  std::byte* target = out.mutable_bytes().data();
  const int64_t out_row_bytes = width_ * ElementSize(to_);
  const int64_t rows = in.elements() / width_;
  const int64_t task = std::bit_floor<uint64_t>(std::max<int64_t>(kTaskElements / width_, 1));
  ParallelFor(context.threads, (rows + task - 1) / task, [&](int64_t begin, int64_t end) {
    const int64_t first = begin * task;
    RunRows(coefficients, source + first * width_, target + first * out_row_bytes,
            std::min(end * task, rows) - first, context);
  });

  if (const int64_t left = in.elements() % width_; left > 0) {
    const Buffer padded = context.buffers.Allocate(out_row_bytes + width_);
    std::byte* padded_in = padded.get() + out_row_bytes;
    std::fill_n(std::copy_n(source + rows * width_, left, padded_in), width_ - left, std::byte{});
    RunBlocks(coefficients, padded_in, padded.get(), 1, 1, context);
    std::copy_n(padded.get(), left * ElementSize(to_), target + rows * out_row_bytes);
  }
}

}  // namespace kiln
