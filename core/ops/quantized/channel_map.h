// Maps 8-bit codes to other codes along one straight line for each channel, rounding and
// saturating. It is a 1 x 1 depthwise convolution, oneDNN's only compiled route that does so in one
// pass for every pair of types.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "core/ops/dnnl/primitive.h"
#include "core/ops/op.h"

namespace kiln {

// out = value + slope * (in - pivot), with `in` and `out` as levels. However steep the line is,
// nothing cancels at the pivot.
struct Line {
  double slope = 0;
  double pivot = 0;
  double value = 0;
};

// Thread-safe.
class ChannelMap {
 public:
  // From UINT8 or INT8 to one of those or INT32, for tensors whose last axis has `depth` > 0.
  ChannelMap(DType from, DType to, int64_t depth, Context& context);

  // Adds what one of these holds and allocates.
  static void OutlineMemory(int64_t depth, Outline& outline);

  // For any finite lines, an 8-bit result is within 0.51 of the exact one, and an INT32 result
  // within 1e-6 of the type's span. `in` and `out` must not overlap.
  void Run(absl::FunctionRef<Line(int64_t channel)> line, const Tensor& in, Tensor& out,
           Context& context) const;

 private:
  struct Coefficients;

  Coefficients Fit(absl::FunctionRef<Line(int64_t)> line, BufferPool& buffers) const;
  std::shared_ptr<const Primitive> Convolution(int64_t rows, bool centered, Context& context) const;
  void RunBlocks(const Coefficients& coefficients, const std::byte* in, std::byte* out,
                 int64_t rows, int64_t blocks, Context& context) const;
  void RunRows(const Coefficients& coefficients, const std::byte* in, std::byte* out, int64_t rows,
               Context& context) const;

  DType from_;
  DType to_;
  int64_t depth_;
  // The convolution's channels: a multiple of the depth that fills its vectors.
  int64_t width_;
  dnnl::memory::desc vector_layout_;
  dnnl::memory::desc weights_layout_;
  Buffer weights_;
};

}  // namespace kiln
