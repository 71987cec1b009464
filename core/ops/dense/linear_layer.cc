#include "core/ops/dense/linear_layer.h"

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "core/ops/dense/checks.h"
#include "core/ops/dense/fp32_kernel.h"
#include "core/ops/dense/panels.h"
#include "core/ops/dense/rotation.h"
#include "core/ops/dnnl/fusion.h"
#include "core/ops/dnnl/precision.h"
#include "core/ops/dnnl/primitive.h"
#include "core/ops/dnnl/primitive_cache.h"
#include "core/ops/parallel.h"
#include "core/ops/simd/as_fp32.h"
#include "core/ops/simd/convert.h"

namespace kiln::dense {
namespace {

// A matmul of two dimensions holds 0.3 to 0.6 MiB, mostly in tables of descriptors.
constexpr size_t kMatmulBytes = 512 << 10;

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

void CopyRows(const float* from, int64_t rows, int64_t width, int64_t pitch, float* to) {
  for (int64_t row = 0; row < rows; ++row) std::copy_n(from + row * pitch, width, to + row * pitch);
}

// The rows that meet each strip in turn. They should stay in the L2 cache meanwhile, and be many,
// since each group reads all the weights from further away.
int64_t GroupRows(int64_t rows, int64_t row_bytes, int64_t strips, int threads) {
  int64_t group = row_bytes <= 2048 ? 2 * kRowBlock : kRowBlock;
  const auto shares_evenly = [&] {
    const int64_t tasks = std::max<int64_t>(rows / group, 1) * strips;
    return tasks % threads == 0 || tasks >= 8 * threads;
  };
  while (group > 16 && !shares_evenly()) group /= 2;
  return group;
}

}  // namespace

struct LinearLayer::Operands {
  const std::byte* x;
  int64_t row_bytes;
  const RowScale* scales;
  const float* residual;
  float* y;
};

// One thread's matmuls.
class LinearLayer::Worker {
 public:
  Worker(const LinearLayer& layer, const Operands& operands, Context& context)
      : layer_(layer),
        matrix_(layer.matrix_),
        operands_(operands),
        context_(context),
        integer_(matrix_.precision() == DType::kInt8) {
    if (integer_ && !matrix_.in_panels()) {
      sums_ = context.buffers.Allocate((kRowBlock * matrix_.Width(0) + kVector) * sizeof(int32_t));
    }
  }

  // Only the layer's last rows may be other than a multiple of 4.
  void Multiply(int64_t first_row, int64_t rows, int64_t strip) {
    if (matrix_.in_panels()) return MultiplyInPanels(first_row, rows, strip);
    for (const int64_t end = first_row + rows; first_row < end;) {
      const size_t block = NextBlock(end - first_row);
      const int64_t count = std::min(kBlockSizes[block], end - first_row);
      MultiplyBlock(first_row, count, block, strip);
      first_row += count;
    }
  }

 private:
  struct Matmul {
    std::shared_ptr<const Primitive> primitive;
    std::optional<Execution> execution;
  };

  void MultiplyInPanels(int64_t first_row, int64_t rows, int64_t strip) {
    const int64_t column = matrix_.FirstColumn(strip);
    const int64_t corner = first_row * matrix_.outputs() + column;
    const PanelsProduct product = {
        .rows = rows,
        .depth = matrix_.inputs(),
        .columns = matrix_.Width(strip),
        .x = operands_.x + first_row * operands_.row_bytes,
        .panels = matrix_.Strip(strip),
        .bias = layer_.bias_.data() + column,
        .residual = operands_.residual == nullptr ? nullptr : operands_.residual + corner,
        .y = operands_.y + corner,
        .pitch = matrix_.outputs(),
        .row_scales = operands_.scales + first_row,
        .totals = matrix_.totals() + column,
        .scales = matrix_.scales() + column};
    MultiplyPanels(product);
    ActivateTile(layer_.after_, product.y, rows, product.columns, product.pitch);
  }

  void MultiplyBlock(int64_t first_row, int64_t rows, size_t block, int64_t strip) {
    const int64_t size = kBlockSizes[block];
    const int64_t column = matrix_.FirstColumn(strip);
    const int64_t width = matrix_.Width(strip);
    const int64_t pitch = matrix_.outputs();
    const int64_t corner = first_row * pitch + column;
    const float* residual = operands_.residual == nullptr ? nullptr : operands_.residual + corner;
    const float* bias = layer_.bias_.data() + column;
    const std::byte* x = operands_.x + first_row * operands_.row_bytes;
    float* y = operands_.y + corner;
    Execution& matmul = MatmulFor(block, strip)
                            .Bind(DNNL_ARG_SRC, rows == size ? x : RoundedUp(x, rows, size))
                            .Bind(DNNL_ARG_WEIGHTS, matrix_.Strip(strip));
    if (integer_) {
      // oneDNN's fast matmuls take no zero point for each row.
      matmul.Bind(DNNL_ARG_DST, sums_.get()).Run();
      Dequantize({.rows = rows,
                  .columns = width,
                  .sums = reinterpret_cast<const int32_t*>(sums_.get()),
                  .row_scales = operands_.scales + first_row,
                  .totals = matrix_.totals() + column,
                  .scales = matrix_.scales() + column,
                  .bias = bias,
                  .residual = residual,
                  .y = y,
                  .pitch = pitch,
                  .after = layer_.after_});
      return;
    }
    if (rows < size && !sums_) sums_ = context_.buffers.Allocate(size * pitch * sizeof(float));
    float* sums = rows == size ? y : reinterpret_cast<float*>(sums_.get());
    // The post-op adds to what is there.
    if (residual != nullptr && residual != sums) {
      CopyRows(residual, rows, width, pitch, sums);
      for (int64_t row = rows; row < size; ++row) std::fill_n(sums + row * pitch, width, 0.0F);
    }
    matmul.Bind(DNNL_ARG_BIAS, bias).Bind(DNNL_ARG_DST, sums).Run();
    ActivateTile(layer_.after_, sums, rows, width, pitch);
    if (sums != y) CopyRows(sums, rows, width, pitch, y);
  }

  // The layer's last rows, and then zeros.
  const std::byte* RoundedUp(const std::byte* x, int64_t rows, int64_t size) {
    if (!last_rows_) {
      last_rows_ = context_.buffers.Allocate(size * operands_.row_bytes);
      std::fill_n(std::copy_n(x, rows * operands_.row_bytes, last_rows_.get()),
                  (size - rows) * operands_.row_bytes, std::byte{0});
    }
    return last_rows_.get();
  }

  Execution& MatmulFor(size_t block, int64_t strip) {
    Matmul& matmul = matmuls_[matrix_.IsNarrow(strip)][block];
    if (!matmul.execution) {
      const int64_t rows = kBlockSizes[block];
      PrimitiveCache::Key key = {"linear",
                                 {static_cast<int64_t>(matrix_.precision()), rows, matrix_.inputs(),
                                  matrix_.Width(strip)}};
      if (!integer_) {
        key.second.push_back(matrix_.outputs());
        AddToKey(layer_.fusion_, key);
      }
      matmul.primitive = context_.primitives.Get(key, [&] { return Compile(rows, strip); });
      matmul.execution.emplace(*matmul.primitive, context_.buffers);
    }
    return *matmul.execution;
  }

  Primitive Compile(int64_t rows, int64_t strip) const {
    using Dims = dnnl::memory::dims;
    const int64_t width = matrix_.Width(strip);
    dnnl::primitive_attr attributes = SharedAttributes();
    dnnl::memory::desc bias;
    if (!integer_) {
      attributes.set_post_ops(PostOpsOf(layer_.fusion_));
      bias = dnnl::memory::desc({1, width}, dnnl::memory::data_type::f32, Dims{width, 1});
    }
    const dnnl::memory::desc sums({rows, width}, matrix_.SumType(),
                                  Dims{integer_ ? width : matrix_.outputs(), 1});
    return {dnnl::matmul::primitive_desc(CpuEngine(), matrix_.RowsLayout(rows),
                                         matrix_.Layout(strip), bias, sums, attributes),
            kMatmulBytes};
  }

  const LinearLayer& layer_;
  const PackedMatrix& matrix_;
  const Operands& operands_;
  Context& context_;
  const bool integer_;
  Buffer last_rows_;
  // In INT8, a block's integers. Otherwise, the rows of y that `last_rows_` give.
  Buffer sums_;
  Matmul matmuls_[2][kBlockSizes.size()];
};

LinearLayer::LinearLayer(PackedMatrix matrix, const Tensor* bias, v1::Fusion fusion)
    : matrix_(std::move(matrix)),
      bias_(matrix_.outputs() + kVector),
      fusion_(std::move(fusion)),
      before_(LoopActivation(fusion_.before())),
      after_(matrix_.precision() == DType::kInt8 ? LoopActivation(fusion_.after())
                                                 : AfterPostOps(fusion_)) {
  if (bias != nullptr) {
    const Tensor wide = WeightAsFp32(*bias);
    std::ranges::copy(wide.values<float>(), bias_.begin());
  }
}

void LinearLayer::Reserve(int64_t rows, int64_t inputs, int64_t outputs, const v1::Fusion& fusion,
                          Outline& outline) {
  const DType precision = EffectivePrecision(RequestedPrecision(fusion));
  const int64_t row_bytes = BoundedProduct({inputs, 4});
  const bool may_be_in_place = fusion.residual() && inputs == outputs;
  if (precision != DType::kFp32 || fusion.before().kind() != 0 || may_be_in_place) {
    outline.scratch_bytes += BoundedProduct({rows, row_bytes + 8});
  }
  const int64_t rounded_bytes = BoundedProduct(
      {std::min(rows + 3, kLargestRounded), row_bytes + BoundedProduct({outputs, 4})});
  // The sums of a block, and oneDNN's copies of those and of its rows, for every size of block.
  const int64_t sums_bytes = std::clamp<int64_t>(outputs, 0, kWidestStrip) * 4;
  outline.scratch_bytes_per_thread =
      std::max<size_t>(outline.scratch_bytes_per_thread,
                       (64 << 10) + kRowBlock * sums_bytes + rounded_bytes +
                           BoundedProduct({4, std::min(rows, kRowBlock), row_bytes + sums_bytes}));
  outline.prepared_bytes +=
      PackedMatrix::Bytes(inputs, outputs, precision) + BoundedProduct({outputs, 4});
}

absl::StatusOr<LinearLayer> LinearLayer::Pack(const Tensor& weight, bool transposed,
                                              const Tensor* bias, const v1::Fusion& fusion,
                                              Context& context) {
  const DType precision = EffectivePrecision(RequestedPrecision(fusion));
  ABSL_ASSIGN_OR_RETURN(PackedMatrix matrix,
                        PackedMatrix::Pack(weight, transposed, precision, context));
  return LinearLayer(std::move(matrix), bias, fusion);
}

void LinearLayer::Stage(const float* x, int64_t begin, int64_t end, std::byte* staged,
                        RowScale* scales, Context& context) const {
  const int64_t count = inputs();
  const DType precision = matrix_.precision();
  Tensor activated = context.buffers.Allocate({DType::kFp32, {count}});
  for (int64_t row = begin; row < end; ++row) {
    const float* from = x + row * count;
    if (before_.kind != Activation::kIdentity) {
      Activate(before_, from, MutableFloats(activated), count);
      from = MutableFloats(activated);
    }
    std::byte* to = staged + row * count * ElementSize(precision);
    if (precision == DType::kInt8) {
      Rotate(from, MutableFloats(activated), count);
      scales[row] = QuantizeRow(MutableFloats(activated), reinterpret_cast<uint8_t*>(to), count,
                                matrix_.largest_input());
    } else {
      FromFp32(precision, from, to, count);
    }
  }
}

absl::Status LinearLayer::Run(const float* x, int64_t rows, const float* residual, float* y,
                              Context& context) const {
  if (rows == 0) return absl::OkStatus();
  const DType precision = matrix_.precision();
  // Reading the weights costs as much as multiplying by several rows.
  const int threads = ThreadsFor((rows + 8.0) * inputs() * outputs(), context.threads);
  Operands operands = {.x = reinterpret_cast<const std::byte*>(x),
                       .row_bytes = inputs() * static_cast<int64_t>(ElementSize(precision)),
                       .residual = residual,
                       .y = y};
  Buffer staged;
  std::vector<RowScale> scales(precision == DType::kInt8 ? rows : 0);
  if (precision != DType::kFp32 || before_.kind != Activation::kIdentity || x == y) {
    staged = context.buffers.Allocate(rows * operands.row_bytes + kIntegerStep);
    ParallelFor(ThreadsFor(64.0 * rows * inputs(), context.threads), rows,
                [&](int64_t begin, int64_t end) {
                  Stage(x, begin, end, staged.get(), scales.data(), context);
                });
    operands.x = staged.get();
    operands.scales = scales.data();
  }

  // A task is a group of rows and a strip. Laid end to end, each as long as its rows, they are cut
  // evenly between the threads; a task goes to the thread that has its middle.
  const int64_t strips = matrix_.strips();
  const int64_t group = GroupRows(rows, operands.row_bytes, strips, threads);
  ParallelFor(threads, rows * strips, [&](int64_t begin, int64_t end) {
    Worker worker(*this, operands, context);
    Pacer pacer(context);
    for (int64_t first = 0, count = 0; first < rows && first * strips < end; first += count) {
      // The last group takes in a small remainder.
      count = rows - first < group + group / 2 ? rows - first : group;
      if ((first + count) * strips <= begin) continue;
      for (int64_t strip = 0; strip < strips; ++strip) {
        const int64_t middle = first * strips + strip * count + count / 2;
        if (middle < begin || middle >= end) continue;
        if (!pacer.Allows(count * inputs() * matrix_.Width(strip))) return;
        worker.Multiply(first, count, strip);
      }
    }
  });
  return context.proceed();
}

}  // namespace kiln::dense
