#include "core/ops/conv/tile_multiplier.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/ops/conv/window_products.h"
#include "core/ops/conv/window_weights.h"
#include "core/ops/dnnl/primitive_cache.h"
#include "core/ops/simd/convert.h"

namespace kiln {
namespace {

// The four vectors that oneDNN works on at once. It reads a whole panel for every few rows, so a
// narrow one stays near the L1 cache; and with four widths to compile, a layer is soon warm.
constexpr int64_t kPanelFrames = 4 * kFrameMultiple;

// A layer is thin if a group has at most this many rows of weights, and a tile is whole vectors.
constexpr int64_t kMostThinRows = 32;
// The channels that a thin layer multiplies at once, and so the runs of x that it reads at once.
constexpr int64_t kThinInputs = 64;

// A matmul holds 0.8 to 0.9 MiB whatever its sizes, mostly in tables of descriptors.
constexpr size_t kPrimitiveBytes = 1 << 20;

// A panel is too narrow for oneDNN to copy. It takes under 1 KiB, and a byte for every 25 inputs.
size_t ScratchpadBytes(int64_t inputs) { return (4 << 10) + inputs / 16; }

Primitive CompileMatmul(int64_t groups, int64_t rows, int64_t inputs, int64_t frames,
                        int64_t pitch) {
  // oneDNN takes plain operands of these sizes as they are, so there is no layout to reorder to.
  const auto matrices = [&](int64_t height, int64_t width, int64_t stride) {
    return dnnl::memory::desc({groups, height, width}, dnnl::memory::data_type::f32,
                              {height * stride, stride, 1});
  };
  return {dnnl::matmul::primitive_desc(CpuEngine(), matrices(rows, inputs, inputs),
                                       matrices(inputs, frames, frames),
                                       matrices(rows, frames, pitch), SharedAttributes()),
          kPrimitiveBytes};
}

// OverlapAdd() may read a whole vector from the last row.
int64_t ProductElements(const BlockSizes& blocks) {
  return blocks.rows() * blocks.frames + (blocks.frames < kFrameMultiple ? kFrameMultiple : 0);
}

}  // namespace

TileMultiplier::TileMultiplier(const FilterSizes& filter, const BlockSizes& blocks,
                               Context& context)
    : inputs_(filter.inputs),
      thin_(filter.outputs * filter.taps <= kMostThinRows && blocks.frames >= kFrameMultiple),
      panel_(thin_ ? blocks.frames : std::min(kPanelFrames, blocks.frames)),
      pitch_(blocks.frames),
      context_(context),
      tile_(context.buffers.Allocate({DType::kFp32, {blocks.groups, inputs_, blocks.frames}})),
      products_(context.buffers.Allocate({DType::kFp32, {ProductElements(blocks)}})),
      starts_(Multiples<int32_t>(thin_ ? kMostThinRows : 0, inputs_)) {}

size_t TileMultiplier::Bytes(int64_t inputs, const BlockSizes& blocks) {
  const int64_t tile = blocks.groups * inputs * blocks.frames;
  return (tile + ProductElements(blocks)) * sizeof(float) + 2 * ScratchpadBytes(inputs);
}

void TileMultiplier::Load(const Tensor& x, Interval groups, Interval frames) {
  const std::array tile = {groups.begin, groups.end, frames.begin, frames.end};
  if (std::exchange(loaded_, tile) == tile) return;
  groups_ = groups.size();
  frames_ = std::min(pitch_, RoundUp(frames.size(), kFrameMultiple));
  const DType dtype = x.dtype();
  const int64_t element = ElementSize(dtype);
  const int64_t length = x.shape()[2];
  const int64_t start = groups.begin * inputs_ * length + frames.begin;
  // The rounding may take in frames of the next channel, whose products go unused.
  if (thin_ && dtype == DType::kFp32 &&
      start + (groups_ * inputs_ - 1) * length + frames_ <= x.elements()) {
    channels_ = &x.values<float>()[start];
    channel_pitch_ = length;
    return;
  }
  channels_ = PanelFrom(0);
  channel_pitch_ = frames_;
  const std::byte* from = x.buffer().get() + start * element;
  for (int64_t channel = 0; channel < groups_ * inputs_; ++channel) {
    for (int64_t frame = 0; frame < frames_; frame += panel_) {
      const int64_t width = std::min(panel_, frames_ - frame);
      const int64_t count = std::min(panel_, frames.size() - frame);
      float* row = PanelFrom(frame) + channel * width;
      ToFp32(dtype, from + (channel * length + frame) * element, row, count);
      // The products of these columns go unused, but stale bytes could be slow subnormals.
      std::fill(row + count, row + width, 0.0F);
    }
  }
}

const float* TileMultiplier::Multiply(const float* weights, int64_t rows) {
  float* products = products_.mutable_values<float>().data();
  if (thin_) {
    for (int64_t group = 0; group < groups_; ++group) {
      MultiplyThin(weights + group * rows * inputs_, rows, group, products + group * rows * pitch_);
    }
    return products;
  }
  for (int64_t frame = 0; frame < frames_; frame += panel_) {
    // The frames lie along the vectors, so x takes the place of what oneDNN calls the weights.
    MatmulFor(rows, std::min(panel_, frames_ - frame))
        .Bind(DNNL_ARG_SRC, weights)
        .Bind(DNNL_ARG_WEIGHTS, PanelFrom(frame))
        .Bind(DNNL_ARG_DST, products + frame)
        .Run();
  }
  return products;
}

void TileMultiplier::MultiplyThin(const float* weights, int64_t rows, int64_t group,
                                  float* products) const {
  static constexpr std::array<float, kMostPanelColumns> kZeros = {};
  static constexpr auto kOffsets = [] {
    std::array<int32_t, kThinInputs> offsets;
    std::iota(offsets.begin(), offsets.end(), 0);
    return offsets;
  }();
  const int64_t width = PanelColumnsFor(frames_);

  for (int64_t input = 0; input < inputs_; input += kThinInputs) {
    const int64_t depth = std::min(kThinInputs, inputs_ - input);
    const float* x = channels_ + (group * inputs_ + input) * channel_pitch_;
    const int64_t coming = std::min(depth, inputs_ - input - depth);
    Lookahead lookahead(
        coming > 0 ? x + depth * channel_pitch_ : x, frames_, coming, channel_pitch_,
        depth * DivideUp(frames_, width) * std::max<int64_t>(rows / kWindowsAtOnce, 1));
    for (int64_t frame = 0; frame < frames_; frame += width) {
      // As with oneDNN, x and the weights change places.
      MultiplyWindows({.rows = rows,
                       .depth = depth,
                       .columns = std::min(width, frames_ - frame),
                       .x = weights + input,
                       .starts = starts_.data(),
                       .offsets = kOffsets.data(),
                       .weights = x + frame,
                       .weights_pitch = channel_pitch_,
                       .first = input == 0 ? kZeros.data() : products + frame,
                       .first_pitch = input == 0 ? 0 : pitch_,
                       .y = products + frame,
                       .y_pitch = pitch_,
                       .lookahead = coming > 0 ? &lookahead : nullptr});
    }
  }
}

Execution& TileMultiplier::MatmulFor(int64_t rows, int64_t frames) {
  Matmul& matmul = frames == panel_ ? whole_ : narrow_;
  if (const std::array shape = {groups_, rows, frames}; shape != matmul.shape) {
    matmul.execution.reset();
    matmul.primitive = context_.primitives.Get(
        {"tile matmul", {groups_, rows, inputs_, frames, pitch_}},
        [&] { return CompileMatmul(groups_, rows, inputs_, frames, pitch_); });
    matmul.execution.emplace(*matmul.primitive, context_.buffers);
    matmul.shape = shape;
  }
  return *matmul.execution;
}

float* TileMultiplier::PanelFrom(int64_t frame) {
  return reinterpret_cast<float*>(tile_.buffer().get()) + frame * groups_ * inputs_;
}

}  // namespace kiln
