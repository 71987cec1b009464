#include "core/ops/dense/packed_matrix.h"

#include <omp.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "absl/status/status_macros.h"
#include "core/ops/dense/checks.h"
#include "core/ops/dense/fp32_kernel.h"
#include "core/ops/dense/kernels.h"
#include "core/ops/dense/panels.h"
#include "core/ops/dense/rotation.h"
#include "core/ops/dnnl/precision.h"
#include "core/ops/dnnl/primitive.h"
#include "core/ops/dnnl/primitive_cache.h"
#include "core/ops/simd/as_fp32.h"
#include "core/ops/simd/convert.h"
#include "core/ops/simd/transpose.h"

namespace kiln::dense {
namespace {

// Beyond this, a sum of products of bytes could overflow 32 bits.
constexpr int64_t kMostIntegerInputs = 1 << 16;

constexpr size_t kReorderBytes = 64 << 10;

// Strips are narrow so that one stays in the L2 cache while blocks of rows pass, and so that
// threads can share a layer; but wide enough that a matmul dwarfs the cost of calling it.
int64_t StripWidth(int64_t inputs, int64_t outputs, DType precision) {
  const int64_t enough = precision == DType::kFp32 ? 384 : 1152;
  const int64_t widest = kPanel * std::min(DivideUp(enough, inputs), kWidestStrip / kPanel);
  // Equal strips need half as many primitives.
  for (int64_t width = widest; 2 * width >= widest; width -= kPanel) {
    if (outputs % width == 0) return width;
  }
  return std::min(widest, outputs);
}

DType PrecisionFor(int64_t inputs, DType precision) {
  return precision == DType::kInt8 && inputs > kMostIntegerInputs ? DType::kFp32 : precision;
}

// oneDNN's own layouts fill up a panel with zeros, which every run would then read. In FP32, it
// multiplies by plain rows as they lie.
bool StaysPlain(int64_t width, DType precision) {
  return precision == DType::kFp32 && width < kPanel;
}

bool GoesInPanels(DType precision) {
  return precision == DType::kInt8 && IsAvx2Widest() && !HasVnni();
}

// The least scale at which the column's integers fit their kernel. Zeros fill up its last step.
float LeastScale(std::span<const float> column, bool in_panels) {
  float largest = 0;
  for (const float value : column) largest = std::max(largest, std::abs(value));
  // Without VNNI, oneDNN sums two products in 16 bits, which holds 2 * 255 * 64.
  float scale = largest / (in_panels || HasVnni() ? 127 : 64);
  for (size_t step = 0; in_panels && step < column.size(); step += kIntegerStep) {
    for (const size_t first : {step, step + 2}) {
      float positive = 0;
      float negative = 0;
      for (const int place : kQuadPlaces) {
        // Rounding may add a half to each of the four.
        const float share = column[first + place] / (kLargestPanelQuad - 3);
        positive += std::max(share, 0.0F);
        negative += std::max(-share, 0.0F);
      }
      scale = std::max({scale, positive, negative});
    }
  }
  return std::max(scale, std::numeric_limits<float>::min());
}

dnnl::memory::desc PlainLayout(int64_t rows, int64_t columns, dnnl::memory::data_type type) {
  return {{rows, columns}, type, dnnl::memory::format_tag::ab};
}

}  // namespace

PackedMatrix::PackedMatrix(int64_t inputs, int64_t outputs, DType precision)
    : precision_(PrecisionFor(inputs, precision)),
      inputs_(inputs),
      outputs_(outputs),
      width_(StripWidth(inputs, outputs, precision_)),
      in_panels_(GoesInPanels(precision_)) {
  const int64_t last = strips() - 1;
  if (!in_panels_) {
    layouts_[0] = PreferredLayout(width_);
    if (IsNarrow(last)) layouts_[1] = PreferredLayout(Width(last));
  }
  const auto bytes = [&](int64_t strip) {
    return in_panels_ ? DivideUp(Width(strip), kPanelColumns) * PanelBytes(inputs)
                      : Layout(strip).get_size();
  };
  strip_bytes_ = DivideUp(bytes(0), 64) * 64;
  data_ = AllocateBuffer(last * strip_bytes_ + bytes(last));
  if (precision_ == DType::kInt8) {
    scales_.resize(outputs + kVector);
    totals_.resize(outputs + kVector);
  }
}

size_t PackedMatrix::Bytes(int64_t inputs, int64_t outputs, DType precision) {
  // oneDNN pads the columns to a panel, and each column to a cache line.
  const int64_t line = 64;
  precision = PrecisionFor(inputs, precision);
  const int64_t column = BoundedProduct({inputs, static_cast<int64_t>(ElementSize(precision))});
  const int64_t unit = GoesInPanels(precision)          ? kPanelColumns
                       : StaysPlain(outputs, precision) ? 1
                                                        : kPanel;
  const int64_t columns = BoundedProduct({DivideUp(outputs, unit), unit});
  return BoundedProduct({DivideUp(column, line) * line + 8, columns});
}

absl::StatusOr<PackedMatrix> PackedMatrix::Pack(const Tensor& weight, bool transposed,
                                                DType precision, Context& context) {
  const int64_t inputs = weight.shape()[transposed ? 1 : 0];
  const int64_t outputs = weight.shape()[transposed ? 0 : 1];
  PackedMatrix matrix(inputs, outputs, precision);
  const Tensor wide = WeightAsFp32(weight);
  const float* values = wide.values<float>().data();
  Tensor plain = context.buffers.Allocate({DType::kFp32, {inputs, matrix.width_}});
  const Buffer narrow = context.buffers.Allocate(inputs * matrix.width_ * sizeof(uint16_t));
  for (int64_t strip = 0; strip < matrix.strips(); ++strip) {
    const int64_t first = matrix.FirstColumn(strip);
    const int64_t width = matrix.Width(strip);
    float* floats = MutableFloats(plain);
    if (transposed) {
      Transpose(values + first * inputs, inputs, width, inputs, floats, width);
    } else {
      for (int64_t row = 0; row < inputs; ++row) {
        std::copy_n(values + row * outputs + first, width, floats + row * width);
      }
    }
    if (matrix.precision_ == DType::kFp32) {
      matrix.Reorder(strip, floats, context);
    } else if (matrix.precision_ == DType::kBf16) {
      FromFp32(DType::kBf16, floats, narrow.get(), inputs * width);
      matrix.Reorder(strip, narrow.get(), context);
    } else {
      auto* integers = reinterpret_cast<int8_t*>(narrow.get());
      ABSL_RETURN_IF_ERROR(matrix.Quantize(strip, floats, integers));
      matrix.Store(strip, integers, context);
    }
  }
  return matrix;
}

int64_t PackedMatrix::strips() const { return DivideUp(outputs_, width_); }

uint8_t PackedMatrix::largest_input() const { return in_panels_ ? kLargestPanelInput : UINT8_MAX; }

dnnl::memory::desc PackedMatrix::RowsLayout(int64_t rows) const {
  return PlainLayout(rows, inputs_,
                     DnnlType(precision_ == DType::kInt8 ? DType::kUint8 : precision_));
}

dnnl::memory::data_type PackedMatrix::SumType() const {
  return DnnlType(precision_ == DType::kInt8 ? DType::kInt32 : DType::kFp32);
}

dnnl::memory::desc PackedMatrix::PreferredLayout(int64_t width) const {
  if (StaysPlain(width, precision_)) return PlainLayout(inputs_, width, DnnlType(precision_));
  // The choice depends on the number of threads.
  omp_set_num_threads(1);
  const dnnl::memory::desc any({inputs_, width}, DnnlType(precision_),
                               dnnl::memory::format_tag::any);
  return dnnl::matmul::primitive_desc(CpuEngine(), RowsLayout(kRowBlock), any,
                                      PlainLayout(kRowBlock, width, SumType()), SharedAttributes())
      .weights_desc();
}

absl::Status PackedMatrix::Quantize(int64_t strip, const float* plain, int8_t* integers) {
  const int64_t width = Width(strip);
  std::vector<float> values(DivideUp(inputs_, kIntegerStep) * kIntegerStep);
  for (int64_t column = 0; column < width; ++column) {
    for (int64_t row = 0; row < inputs_; ++row) {
      const float value = values[row] = plain[row * width + column];
      if (!std::isfinite(value)) return Invalid("weight has ", value, ", which INT8 cannot hold");
    }
    Rotate(values.data(), values.data(), inputs_);
    if (!AllFinite(values.data(), inputs_)) return Invalid("weight is too large for INT8");
    const float scale = scales_[FirstColumn(strip) + column] = LeastScale(values, in_panels_);
    int total = 0;
    for (int64_t row = 0; row < inputs_; ++row) {
      const float value = values[row] / scale;
      const auto integer = static_cast<int8_t>(value + std::copysign(0.5F, value));
      integers[row * width + column] = integer;
      total += integer;
    }
    totals_[FirstColumn(strip) + column] = total;
  }
  return absl::OkStatus();
}

void PackedMatrix::Store(int64_t strip, const int8_t* plain, Context& context) {
  if (!in_panels_) return Reorder(strip, plain, context);
  PackPanels(plain, inputs_, Width(strip), data_.get() + strip * strip_bytes_);
}

void PackedMatrix::Reorder(int64_t strip, const void* plain, Context& context) {
  const int64_t width = Width(strip);
  const auto reorder = context.primitives.Get(
      {"strip reorder", {static_cast<int64_t>(precision_), inputs_, width}}, [&] {
        return Primitive(dnnl::reorder::primitive_desc(
                             CpuEngine(), PlainLayout(inputs_, width, DnnlType(precision_)),
                             CpuEngine(), Layout(strip), SharedAttributes()),
                         kReorderBytes);
      });
  Execution(*reorder, context.buffers)
      .Bind(DNNL_ARG_FROM, plain)
      .Bind(DNNL_ARG_TO, Strip(strip))
      .Run();
}

}  // namespace kiln::dense
