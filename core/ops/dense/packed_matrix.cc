#include "core/ops/dense/packed_matrix.h"

#include <omp.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/status/status_macros.h"
#include "core/ops/dense/checks.h"
#include "core/ops/dense/fp32_kernel.h"
#include "core/ops/dense/kernels.h"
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

dnnl::memory::desc PlainLayout(int64_t rows, int64_t columns, dnnl::memory::data_type type) {
  return {{rows, columns}, type, dnnl::memory::format_tag::ab};
}

}  // namespace

PackedMatrix::PackedMatrix(int64_t inputs, int64_t outputs, DType precision)
    : precision_(PrecisionFor(inputs, precision)),
      inputs_(inputs),
      outputs_(outputs),
      width_(StripWidth(inputs, outputs, precision_)) {
  const int64_t last = strips() - 1;
  layouts_[0] = PreferredLayout(width_);
  if (IsNarrow(last)) layouts_[1] = PreferredLayout(Width(last));
  strip_bytes_ = DivideUp(layouts_[0].get_size(), 64) * 64;
  data_ = AllocateBuffer(last * strip_bytes_ + Layout(last).get_size());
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
  const int64_t columns = StaysPlain(outputs, precision)
                              ? outputs
                              : BoundedProduct({DivideUp(outputs, kPanel), kPanel});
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
      continue;
    }
    if (matrix.precision_ == DType::kBf16) {
      FromFp32(DType::kBf16, floats, narrow.get(), inputs * width);
    } else {
      ABSL_RETURN_IF_ERROR(matrix.Quantize(strip, floats, reinterpret_cast<int8_t*>(narrow.get())));
    }
    matrix.Reorder(strip, narrow.get(), context);
  }
  return matrix;
}

int64_t PackedMatrix::strips() const { return DivideUp(outputs_, width_); }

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
  float* scales = scales_.data() + FirstColumn(strip);
  float* totals = totals_.data() + FirstColumn(strip);
  for (int64_t row = 0; row < inputs_; ++row) {
    for (int64_t column = 0; column < width; ++column) {
      const float value = plain[row * width + column];
      if (!std::isfinite(value)) return Invalid("weight has ", value, ", which INT8 cannot hold");
      scales[column] = std::max(scales[column], std::abs(value));
    }
  }
  // The weights give up the bit, since it is the activations that have outliers.
  // 2 * 255 * 64 fits in 16 bits.
  const float largest = HasVnni() ? 127 : 64;
  for (int64_t column = 0; column < width; ++column) {
    scales[column] = std::max(scales[column] / largest, std::numeric_limits<float>::min());
  }
  for (int64_t row = 0; row < inputs_; ++row) {
    for (int64_t column = 0; column < width; ++column) {
      const float value = plain[row * width + column] / scales[column];
      const auto integer = static_cast<int8_t>(value + std::copysign(0.5F, value));
      integers[row * width + column] = integer;
      totals[column] += integer;
    }
  }
  return absl::OkStatus();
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
