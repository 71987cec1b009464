#include "core/ops/linear/layer.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "core/ops/dense/checks.h"
#include "core/ops/dense/fp32_kernel.h"
#include "core/ops/dense/kernels.h"
#include "core/ops/dnnl/fusion.h"
#include "core/ops/dnnl/precision.h"
#include "core/ops/parallel.h"
#include "core/ops/simd/as_fp32.h"

namespace kiln::dense {
namespace {

// Beyond this, a sum of products of bytes could overflow 32 bits.
constexpr int64_t kMostIntegerInputs = 1 << 16;

// With fewer, most of a panel would be zeros.
constexpr int64_t kFewestPanelOutputs = 8;

LinearForm FormOf(int64_t inputs, int64_t outputs, DType stored, const v1::Fusion& fusion) {
  const DType precision = EffectivePrecision(RequestedPrecision(fusion));
  const bool too_deep = precision == DType::kInt8 && inputs > kMostIntegerInputs;
  return {inputs, outputs, stored, too_deep ? DType::kFp32 : precision};
}

const MatrixMethod& MethodFor(const LinearForm& form) {
  if (form.precision == DType::kInt8) return HasVnni() ? kDnnlStrips : kIntegerPanels;
  const bool in_panels =
      form.precision == DType::kFp32 && IsAvx2Widest() && form.outputs >= kFewestPanelOutputs;
  return in_panels ? kFloatPanels : kDnnlStrips;
}

}  // namespace

LinearLayer::LinearLayer(std::unique_ptr<const PackedMatrix> matrix, const Tensor* bias,
                         Activation before)
    : matrix_(std::move(matrix)), bias_(outputs() + kVector), before_(before) {
  if (bias != nullptr) {
    const Tensor wide = WeightAsFp32(*bias);
    std::ranges::copy(wide.values<float>(), bias_.begin());
  }
}

void LinearLayer::Reserve(int64_t rows, int64_t inputs, int64_t outputs, const v1::Fusion& fusion,
                          Outline& outline, DType stored) {
  const LinearForm form = FormOf(inputs, outputs, stored, fusion);
  const int64_t row_bytes = BoundedProduct({inputs, 4});
  const bool may_be_in_place = fusion.residual() && inputs == outputs;
  if (form.precision != DType::kFp32 || fusion.before().kind() != 0 || may_be_in_place) {
    // In INT8 a row is padded, and has scales.
    outline.scratch_bytes += BoundedProduct({rows, row_bytes + 40});
    outline.scratch_bytes_per_thread =
        std::max<size_t>(outline.scratch_bytes_per_thread, row_bytes);
  }
  outline.prepared_bytes += BoundedProduct({outputs, 4});
  MethodFor(form).reserve(form, rows, outline);
}

absl::StatusOr<LinearLayer> LinearLayer::Pack(const Tensor& weight, bool transposed,
                                              const Tensor* bias, const v1::Fusion& fusion,
                                              Context& context) {
  const PlainMatrix plain(weight, transposed);
  const LinearForm form = FormOf(plain.inputs(), plain.outputs(), weight.dtype(), fusion);
  ABSL_ASSIGN_OR_RETURN(auto matrix, MethodFor(form).pack(form, plain, fusion, context));
  return LinearLayer(std::move(matrix), bias, LoopActivation(fusion.before()));
}

void LinearLayer::Stage(const float* x, Interval rows, std::byte* staged, float* scales,
                        Context& context) const {
  const PackedMatrix::RowForm form = matrix_->row_form();
  Tensor spare = context.buffers.Allocate({DType::kFp32, {inputs()}});
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* from = x + row * inputs();
    if (before_.kind != Activation::kIdentity) {
      Activate(before_, from, MutableFloats(spare), inputs());
      from = MutableFloats(spare);
    }
    matrix_->Stage(from, MutableFloats(spare), staged + row * form.bytes,
                   scales + row * form.scales);
  }
}

absl::Status LinearLayer::Run(const float* x, int64_t rows, const float* residual, float* y,
                              Context& context) const {
  if (rows == 0) return absl::OkStatus();
  const PackedMatrix::RowForm form = matrix_->row_form();
  LinearOperands operands = {.rows = rows,
                             .x = reinterpret_cast<const std::byte*>(x),
                             .bias = bias_.data(),
                             .residual = residual,
                             .y = y};
  Buffer staged;
  std::vector<float> scales(rows * form.scales);
  if (form.dtype != DType::kFp32 || before_.kind != Activation::kIdentity || x == y) {
    staged = context.buffers.Allocate(rows * form.bytes);
    ParallelFor(ThreadsFor(64.0 * rows * inputs(), context.threads), rows,
                [&](int64_t begin, int64_t end) {
                  Stage(x, {begin, end}, staged.get(), scales.data(), context);
                });
    operands.x = staged.get();
    operands.scales = scales.data();
  }
  return matrix_->Multiply(operands, context);
}

}  // namespace kiln::dense
