// A linear layer's weight, cut into strips of columns that are each laid out as oneDNN likes, or
// as panels. One layout serves every number of rows.

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <oneapi/dnnl/dnnl.hpp>
#include <vector>

#include "absl/status/statusor.h"
#include "core/ops/op.h"

namespace kiln::dense {

// The most rows that one matmul takes.
inline constexpr int64_t kRowBlock = 128;
inline constexpr int64_t kWidestStrip = 512;

// Immutable.
class PackedMatrix {
 public:
  // `weight` is floats [inputs, outputs], or [outputs, inputs] if `transposed`, and not empty.
  // `precision` is one that this CPU runs.
  static absl::StatusOr<PackedMatrix> Pack(const Tensor& weight, bool transposed, DType precision,
                                           Context& context);

  // A bound on what it holds.
  static size_t Bytes(int64_t inputs, int64_t outputs, DType precision);

  DType precision() const { return precision_; }
  int64_t inputs() const { return inputs_; }
  int64_t outputs() const { return outputs_; }

  // Whether the strips are for the kernels of panels.h. They then have no Layout().
  bool in_panels() const { return in_panels_; }

  int64_t strips() const;
  int64_t FirstColumn(int64_t strip) const { return strip * width_; }
  // Only the last strip may be narrow.
  bool IsNarrow(int64_t strip) const { return Width(strip) < width_; }
  int64_t Width(int64_t strip) const { return std::min(width_, outputs_ - FirstColumn(strip)); }
  const dnnl::memory::desc& Layout(int64_t strip) const { return layouts_[IsNarrow(strip)]; }
  const std::byte* Strip(int64_t strip) const { return data_.get() + strip * strip_bytes_; }

  // What a matmul by a strip reads, and the type of its sums.
  dnnl::memory::desc RowsLayout(int64_t rows) const;
  dnnl::memory::data_type SumType() const;

  // In INT8 each column has gone through Rotate(), so each row of x must too. These are the
  // columns' scales and the sums of their integers, both padded, and the largest byte that x may
  // have.
  const float* scales() const { return scales_.data(); }
  const float* totals() const { return totals_.data(); }
  uint8_t largest_input() const;

 private:
  PackedMatrix(int64_t inputs, int64_t outputs, DType precision);

  dnnl::memory::desc PreferredLayout(int64_t width) const;
  // From `plain`, which is the strip as FP32 [inputs, width].
  absl::Status Quantize(int64_t strip, const float* plain, int8_t* integers);
  void Store(int64_t strip, const int8_t* plain, Context& context);
  void Reorder(int64_t strip, const void* plain, Context& context);

  DType precision_;
  int64_t inputs_;
  int64_t outputs_;
  int64_t width_;
  bool in_panels_;
  dnnl::memory::desc layouts_[2];
  size_t strip_bytes_ = 0;
  Buffer data_;
  std::vector<float> scales_;
  std::vector<float> totals_;
};

}  // namespace kiln::dense
