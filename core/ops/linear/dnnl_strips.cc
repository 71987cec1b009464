// A linear layer on oneDNN's matmul. The weight is cut into strips of columns that are each laid
// out as oneDNN likes, and the rows of x into blocks of a few fixed sizes.

#include <omp.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status_macros.h"
#include "core/ops/dense/checks.h"
#include "core/ops/dense/fp32_kernel.h"
#include "core/ops/dense/kernels.h"
#include "core/ops/dnnl/fusion.h"
#include "core/ops/dnnl/primitive.h"
#include "core/ops/dnnl/primitive_cache.h"
#include "core/ops/linear/matrix.h"
#include "core/ops/linear/rotation.h"
#include "core/ops/linear/row_scales.h"
#include "core/ops/parallel.h"
#include "core/ops/simd/convert.h"

namespace kiln::dense {
namespace {

// The most rows that one matmul takes.
constexpr int64_t kRowBlock = 128;
constexpr int64_t kWidestStrip = 512;

// A matmul of two dimensions holds 0.3 to 0.6 MiB, mostly in tables of descriptors.
constexpr size_t kMatmulBytes = 512 << 10;
constexpr size_t kReorderBytes = 64 << 10;

// The numbers of rows that matmuls are compiled for. A block of a few rows takes as long as reading
// the weights does, so what is left after the large blocks is one block, rounded up.
constexpr std::array<int64_t, 11> kBlockSizes = {1, 4, 8, 12, 16, 20, 24, 28, 32, 64, kRowBlock};
constexpr int64_t kLargestRounded = 32;

// The index of the size of the next block.
size_t NextBlock(int64_t rows_left) {
  const auto* size = rows_left <= kLargestRounded
                         ? std::ranges::lower_bound(kBlockSizes, rows_left)
                         : std::ranges::upper_bound(kBlockSizes, rows_left) - 1;
  return size - kBlockSizes.begin();
}

// Strips are narrow so that one stays in the L2 cache while blocks of rows pass, and so that
// threads can share a layer; but wide enough that a matmul dwarfs the cost of calling it.
int64_t StripWidth(const LinearForm& form) {
  const int64_t enough = form.precision == DType::kFp32 ? 384 : 1152;
  const int64_t widest = kPanel * std::min(DivideUp(enough, form.inputs), kWidestStrip / kPanel);
  // Equal strips need half as many primitives.
  for (int64_t width = widest; 2 * width >= widest; width -= kPanel) {
    if (form.outputs % width == 0) return width;
  }
  return std::min(widest, form.outputs);
}

// oneDNN's own layouts fill up a panel with zeros, which every run would then read. In FP32, it
// multiplies by plain rows as they lie.
bool StaysPlain(int64_t width, DType precision) {
  return precision == DType::kFp32 && width < kPanel;
}

dnnl::memory::desc PlainLayout(int64_t rows, int64_t columns, dnnl::memory::data_type type) {
  return {{rows, columns}, type, dnnl::memory::format_tag::ab};
}

void CopyRows(const float* from, int64_t rows, int64_t width, int64_t pitch, float* to) {
  for (int64_t row = 0; row < rows; ++row) std::copy_n(from + row * pitch, width, to + row * pitch);
}

class DnnlStrips final : public PackedMatrix {
 public:
  DnnlStrips(const LinearForm& form, const PlainMatrix& weight, const v1::Fusion& fusion)
      : PackedMatrix(weight),
        precision_(form.precision),
        fusion_(fusion),
        after_(integer() ? LoopActivation(fusion.after()) : AfterPostOps(fusion)),
        width_(StripWidth(form)),
        scales_(integer() ? outputs() + kVector : 0),
        totals_(scales_.size()) {
    const int64_t last = DivideUp(outputs(), width_) - 1;
    const Interval last_strip = Piece(last, width_, outputs());
    layouts_[0] = PreferredLayout(width_);
    if (IsNarrow(last_strip)) layouts_[1] = PreferredLayout(last_strip.size());
    strip_bytes_ = RoundUp(layouts_[0].get_size(), 64);
    data_ = AllocateBuffer(last * strip_bytes_ + Layout(last_strip).get_size());
  }

  absl::Status Fill(const PlainMatrix& weight, Context& context) {
    Tensor plain = context.buffers.Allocate({DType::kFp32, {inputs(), width_}});
    const Buffer narrow = context.buffers.Allocate(inputs() * width_ * sizeof(uint16_t));
    for (int64_t index = 0; index * width_ < outputs(); ++index) {
      const Interval strip = Piece(index, width_, outputs());
      float* floats = MutableFloats(plain);
      if (integer()) {
        ABSL_RETURN_IF_ERROR(
            Quantize(weight, strip, floats, reinterpret_cast<int8_t*>(narrow.get())));
      } else {
        weight.Read({0, inputs()}, strip, floats, strip.size());
      }
      if (precision_ == DType::kBf16) {
        FromFp32(DType::kBf16, floats, narrow.get(), inputs() * strip.size());
      }
      Reorder(strip, precision_ == DType::kFp32 ? plain.buffer().get() : narrow.get(), context);
    }
    return absl::OkStatus();
  }

  RowForm row_form() const override {
    return {precision_, inputs() * static_cast<int64_t>(ElementSize(precision_)),
            integer() ? kScalesOfRow : 0};
  }

  void Stage(const float* row, float* spare, std::byte* staged, float* scales) const override {
    if (!integer()) return FromFp32(precision_, row, staged, inputs());
    Rotate(row, spare, inputs());
    QuantizeRow(spare, inputs(), reinterpret_cast<uint8_t*>(staged), scales);
  }

  absl::Status Multiply(const LinearOperands& operands, Context& context) const override;

 private:
  class Worker;

  bool integer() const { return precision_ == DType::kInt8; }
  // Only the last strip may be narrow.
  bool IsNarrow(Interval strip) const { return strip.size() < width_; }
  const dnnl::memory::desc& Layout(Interval strip) const { return layouts_[IsNarrow(strip)]; }
  const std::byte* Data(Interval strip) const {
    return data_.get() + strip.begin / width_ * strip_bytes_;
  }

  // What a matmul by a strip reads, and the type of its sums.
  dnnl::memory::desc RowsLayout(int64_t rows) const {
    return PlainLayout(rows, inputs(), DnnlType(integer() ? DType::kUint8 : precision_));
  }
  dnnl::memory::data_type SumType() const {
    return DnnlType(integer() ? DType::kInt32 : DType::kFp32);
  }

  dnnl::memory::desc PreferredLayout(int64_t width) const {
    if (StaysPlain(width, precision_)) return PlainLayout(inputs(), width, DnnlType(precision_));
    // The choice depends on the number of threads.
    omp_set_num_threads(1);
    const dnnl::memory::desc any({inputs(), width}, DnnlType(precision_),
                                 dnnl::memory::format_tag::any);
    return dnnl::matmul::primitive_desc(CpuEngine(), RowsLayout(kRowBlock), any,
                                        PlainLayout(kRowBlock, width, SumType()),
                                        SharedAttributes())
        .weights_desc();
  }

  // Writes `integers` [inputs, strip]. `column` has room for one output's weights.
  absl::Status Quantize(const PlainMatrix& weight, Interval strip, float* column,
                        int8_t* integers) {
    for (int64_t output = strip.begin; output < strip.end; ++output, ++integers) {
      ABSL_RETURN_IF_ERROR(weight.ReadRotated(output, column));
      float largest = 0;
      for (int64_t k = 0; k < inputs(); ++k) largest = std::max(largest, std::abs(column[k]));
      const float scale = std::max(largest / INT8_MAX, std::numeric_limits<float>::min());
      int total = 0;
      for (int64_t k = 0; k < inputs(); ++k) {
        total += integers[k * strip.size()] = NearestByte(column[k] / scale);
      }
      scales_[output] = scale;
      totals_[output] = total;
    }
    return absl::OkStatus();
  }

  void Reorder(Interval strip, const void* plain, Context& context) {
    const auto reorder = context.primitives.Get(
        {"strip reorder", {static_cast<int64_t>(precision_), inputs(), strip.size()}}, [&] {
          return Primitive(
              dnnl::reorder::primitive_desc(
                  CpuEngine(), PlainLayout(inputs(), strip.size(), DnnlType(precision_)),
                  CpuEngine(), Layout(strip), SharedAttributes()),
              kReorderBytes);
        });
    Execution(*reorder, context.buffers)
        .Bind(DNNL_ARG_FROM, plain)
        .Bind(DNNL_ARG_TO, Data(strip))
        .Run();
  }

  std::shared_ptr<const Primitive> Matmul(int64_t rows, Interval strip, Context& context) const {
    const int64_t width = strip.size();
    PrimitiveCache::Key key = {"linear", {static_cast<int64_t>(precision_), rows, inputs(), width}};
    if (!integer()) {
      key.second.push_back(outputs());
      AddToKey(fusion_, key);
    }
    return context.primitives.Get(key, [&] {
      using Dims = dnnl::memory::dims;
      dnnl::primitive_attr attributes = SharedAttributes();
      dnnl::memory::desc bias;
      if (!integer()) {
        attributes.set_post_ops(PostOpsOf(fusion_));
        bias = dnnl::memory::desc({1, width}, dnnl::memory::data_type::f32, Dims{width, 1});
      }
      const dnnl::memory::desc sums({rows, width}, SumType(),
                                    Dims{integer() ? width : outputs(), 1});
      return Primitive(dnnl::matmul::primitive_desc(CpuEngine(), RowsLayout(rows), Layout(strip),
                                                    bias, sums, attributes),
                       kMatmulBytes);
    });
  }

  const DType precision_;
  const v1::Fusion fusion_;
  const Activation after_;  // Unless the matmuls apply it.
  const int64_t width_;
  // In INT8, as in IntegerProducts.
  std::vector<float> scales_;
  std::vector<float> totals_;
  dnnl::memory::desc layouts_[2];
  size_t strip_bytes_ = 0;
  Buffer data_;
};

// One thread's matmuls.
class DnnlStrips::Worker {
 public:
  Worker(const DnnlStrips& matrix, const LinearOperands& operands, Context& context)
      : matrix_(matrix),
        operands_(operands),
        row_bytes_(matrix.row_form().bytes),
        context_(context) {
    if (matrix.integer()) {
      sums_ = context.buffers.Allocate((kRowBlock * matrix.width_ + kVector) * sizeof(int32_t));
    }
  }

  // Only the layer's last rows may be other than a multiple of 4.
  void Multiply(Interval rows, Interval strip) {
    while (!rows.empty()) {
      const size_t block = NextBlock(rows.size());
      const int64_t count = std::min(kBlockSizes[block], rows.size());
      MultiplyBlock(rows.begin, count, block, strip);
      rows.begin += count;
    }
  }

 private:
  struct BoundMatmul {
    std::shared_ptr<const Primitive> primitive;
    std::optional<Execution> execution;
  };

  void MultiplyBlock(int64_t first_row, int64_t rows, size_t block, Interval strip) {
    const int64_t size = kBlockSizes[block];
    const int64_t width = strip.size();
    const int64_t pitch = matrix_.outputs();
    const int64_t corner = first_row * pitch + strip.begin;
    const float* residual = operands_.residual == nullptr ? nullptr : operands_.residual + corner;
    const float* bias = operands_.bias + strip.begin;
    const std::byte* x = operands_.x + first_row * row_bytes_;
    float* y = operands_.y + corner;
    Execution& matmul = MatmulFor(block, strip)
                            .Bind(DNNL_ARG_SRC, rows == size ? x : RoundedUp(x, rows, size))
                            .Bind(DNNL_ARG_WEIGHTS, matrix_.Data(strip));
    if (matrix_.integer()) {
      // oneDNN's fast matmuls take no zero point for each row.
      matmul.Bind(DNNL_ARG_DST, sums_.get()).Run();
      DequantizeSums({.rows = rows,
                      .columns = width,
                      .sums = reinterpret_cast<const int32_t*>(sums_.get()),
                      .row_scales = operands_.scales + first_row * kScalesOfRow,
                      .totals = matrix_.totals_.data() + strip.begin,
                      .scales = matrix_.scales_.data() + strip.begin,
                      .bias = bias,
                      .residual = residual,
                      .y = y,
                      .pitch = pitch});
      return ActivateTile(matrix_.after_, y, rows, width, pitch);
    }
    if (rows < size && !sums_) sums_ = context_.buffers.Allocate(size * pitch * sizeof(float));
    float* sums = rows == size ? y : reinterpret_cast<float*>(sums_.get());
    // The post-op adds to what is there.
    if (residual != nullptr && residual != sums) {
      CopyRows(residual, rows, width, pitch, sums);
      for (int64_t row = rows; row < size; ++row) std::fill_n(sums + row * pitch, width, 0.0F);
    }
    matmul.Bind(DNNL_ARG_BIAS, bias).Bind(DNNL_ARG_DST, sums).Run();
    ActivateTile(matrix_.after_, sums, rows, width, pitch);
    if (sums != y) CopyRows(sums, rows, width, pitch, y);
  }

  // The layer's last rows, and then zeros.
  const std::byte* RoundedUp(const std::byte* x, int64_t rows, int64_t size) {
    if (!last_rows_) {
      last_rows_ = context_.buffers.Allocate(size * row_bytes_);
      std::fill_n(std::copy_n(x, rows * row_bytes_, last_rows_.get()), (size - rows) * row_bytes_,
                  std::byte{0});
    }
    return last_rows_.get();
  }

  Execution& MatmulFor(size_t block, Interval strip) {
    BoundMatmul& matmul = matmuls_[matrix_.IsNarrow(strip)][block];
    if (!matmul.execution) {
      matmul.primitive = matrix_.Matmul(kBlockSizes[block], strip, context_);
      matmul.execution.emplace(*matmul.primitive, context_.buffers);
    }
    return *matmul.execution;
  }

  const DnnlStrips& matrix_;
  const LinearOperands& operands_;
  const int64_t row_bytes_;
  Context& context_;
  Buffer last_rows_;
  // In INT8, a block's integers. Otherwise, the rows of y that `last_rows_` give.
  Buffer sums_;
  BoundMatmul matmuls_[2][kBlockSizes.size()];
};

absl::Status DnnlStrips::Multiply(const LinearOperands& operands, Context& context) const {
  // Matmuls of two sizes may sum in different orders, so only shapes choose a row's block.
  const StripGrid grid(operands.rows, row_form().bytes <= 2048 ? 2 * kRowBlock : kRowBlock,
                       outputs(), width_);
  return SharePieces(grid.pieces(), Work(operands.rows), context, [&](PieceQueue& queue) {
    Worker worker(*this, operands, context);
    while (const std::optional<int64_t> piece = queue.Next()) {
      worker.Multiply(grid.Rows(*piece), grid.Columns(*piece));
    }
  });
}

void ReserveDnnlStrips(const LinearForm& form, int64_t rows, Outline& outline) {
  const int64_t row_bytes = BoundedProduct({form.inputs, 4});
  const int64_t rounded_bytes = BoundedProduct(
      {std::min(rows + 3, kLargestRounded), row_bytes + BoundedProduct({form.outputs, 4})});
  // The sums of a block, and oneDNN's copies of those and of its rows, for every size of block.
  const int64_t sums_bytes = std::clamp<int64_t>(form.outputs, 0, kWidestStrip) * 4;
  outline.scratch_bytes_per_thread =
      std::max<size_t>(outline.scratch_bytes_per_thread,
                       (64 << 10) + kRowBlock * sums_bytes + rounded_bytes +
                           BoundedProduct({4, std::min(rows, kRowBlock), row_bytes + sums_bytes}));
  // oneDNN pads the columns to a panel, and each column to a cache line.
  const int64_t column =
      BoundedProduct({form.inputs, static_cast<int64_t>(ElementSize(form.precision))});
  const int64_t unit = StaysPlain(form.outputs, form.precision) ? 1 : kPanel;
  outline.prepared_bytes +=
      BoundedProduct({RoundUp(column, 64) + 8, DivideUp(form.outputs, unit), unit});
}

absl::StatusOr<std::unique_ptr<const PackedMatrix>> PackDnnlStrips(const LinearForm& form,
                                                                   const PlainMatrix& weight,
                                                                   const v1::Fusion& fusion,
                                                                   Context& context) {
  auto matrix = std::make_unique<DnnlStrips>(form, weight, fusion);
  ABSL_RETURN_IF_ERROR(matrix->Fill(weight, context));
  return matrix;
}

}  // namespace

const MatrixMethod kDnnlStrips = {ReserveDnnlStrips, PackDnnlStrips};

}  // namespace kiln::dense
