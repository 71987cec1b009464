#include "core/ops/conv/tile_multiplier.h"

#include <algorithm>
#include <utility>

#include "core/ops/dnnl/primitive_cache.h"
#include "core/ops/simd/convert.h"

namespace kiln {
namespace {

// The four vectors that oneDNN works on at once. It reads a whole panel for every few rows, so a
// narrow one stays near the L1 cache; and with four widths to compile, a layer is soon warm.
constexpr int64_t kPanelFrames = 4 * kFrameMultiple;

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

TileMultiplier::TileMultiplier(int64_t inputs, const BlockSizes& blocks, Context& context)
    : inputs_(inputs),
      panel_(std::min(kPanelFrames, blocks.frames)),
      pitch_(blocks.frames),
      context_(context),
      tile_(context.buffers.Allocate({DType::kFp32, {blocks.groups, inputs, blocks.frames}})),
      products_(context.buffers.Allocate({DType::kFp32, {ProductElements(blocks)}})) {}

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
  const std::byte* from =
      x.buffer().get() + (groups.begin * inputs_ * length + frames.begin) * element;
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
