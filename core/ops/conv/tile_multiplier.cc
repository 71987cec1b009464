#include "core/ops/conv/tile_multiplier.h"

#include <algorithm>

#include "core/ops/dnnl/convert.h"
#include "core/ops/primitive_cache.h"

namespace kiln {
namespace {

// One AVX-512 vector.
constexpr int64_t kFrameMultiple = 16;

constexpr size_t kPrimitiveBytes = 128 << 10;

Primitive CompileMatmul(int64_t groups, int64_t rows, int64_t inputs, int64_t frames) {
  // oneDNN takes plain operands of these sizes as they are, so there is no layout to reorder to.
  const auto matrices = [&](int64_t height, int64_t width) {
    return dnnl::memory::desc({groups, height, width}, dnnl::memory::data_type::f32,
                              dnnl::memory::format_tag::abc);
  };
  return {
      dnnl::matmul::primitive_desc(CpuEngine(), matrices(rows, inputs), matrices(inputs, frames),
                                   matrices(rows, frames), SharedAttributes()),
      kPrimitiveBytes};
}

}  // namespace

TileMultiplier::TileMultiplier(int64_t inputs, const BlockSizes& blocks, Context& context)
    : inputs_(inputs),
      max_frames_(blocks.frames),
      context_(context),
      tile_(context.buffers.Allocate({DType::kFp32, {blocks.groups, inputs, blocks.frames}})),
      products_(context.buffers.Allocate({DType::kFp32, {blocks.rows(), blocks.frames}})) {}

size_t TileMultiplier::Bytes(int64_t inputs, const BlockSizes& blocks) {
  return (blocks.groups * inputs + blocks.rows()) * blocks.frames * sizeof(float);
}

void TileMultiplier::Load(const Tensor& x, Interval groups, Interval frames) {
  groups_ = groups.size();
  pitch_ = std::min(max_frames_, DivideUp(frames.size(), kFrameMultiple) * kFrameMultiple);
  const size_t element = ElementSize(x.dtype());
  const int64_t length = x.shape()[2];
  float* row = tile_.mutable_values<float>().data();
  for (int64_t channel = groups.begin * inputs_; channel < groups.end * inputs_; ++channel) {
    ToFp32(x.dtype(), x.buffer().get() + (channel * length + frames.begin) * element, row,
           frames.size());
    // The products of these columns go unread, but stale bytes could be slow subnormals.
    std::fill(row + frames.size(), row + pitch_, 0.0F);
    row += pitch_;
  }
}

const float* TileMultiplier::Multiply(const float* weights, int64_t rows) {
  float* products = products_.mutable_values<float>().data();
  if (const std::array shape = {groups_, rows, pitch_}; shape != compiled_for_) {
    execution_.reset();
    primitive_ = context_.primitives.Get({"tile matmul", {groups_, rows, inputs_, pitch_}}, [&] {
      return CompileMatmul(groups_, rows, inputs_, pitch_);
    });
    // The frames lie along the vectors, so x takes the place of what oneDNN calls the weights.
    execution_.emplace(*primitive_, context_.buffers)
        .Bind(DNNL_ARG_WEIGHTS, tile_.buffer().get())
        .Bind(DNNL_ARG_DST, products);
    compiled_for_ = shape;
  }
  execution_->Bind(DNNL_ARG_SRC, weights).Run();
  return products;
}

}  // namespace kiln
