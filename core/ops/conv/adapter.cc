#include "core/ops/conv/adapter.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "core/ops/dnnl/fusion.h"
#include "core/ops/dnnl/precision.h"
#include "core/ops/parallel.h"
#include "core/ops/simd/activation.h"
#include "core/ops/simd/as_fp32.h"
#include "core/ops/simd/transpose.h"

namespace kiln {
namespace {

// A square of this side is transposed inside the L1 cache.
constexpr int64_t kTransposedSide = 16;
// The elements that stay in the L1 cache between getting their residual and their activation.
constexpr int64_t kActivatedElements = 2048;

bool IsIdentity(const v1::Activation& activation) {
  return activation.kind() == v1::Activation::KIND_UNSPECIFIED;
}

Shape WithChannelsMoved(Shape shape, bool from_last) {
  std::rotate(shape.begin() + 1, from_last ? shape.end() - 1 : shape.begin() + 2, shape.end());
  return shape;
}

// Both are FP32.
absl::Status MoveChannels(const Tensor& from, bool from_last, Tensor& to, const Context& context) {
  if (from.elements() == 0) return absl::OkStatus();
  const int64_t sample_elements = from.elements() / from.shape()[0];
  const int64_t width = from_last ? from.shape().back() : sample_elements / from.shape()[1];
  const int64_t height = sample_elements / width;
  const int64_t across = DivideUp(width, kTransposedSide);
  const auto transpose = [&](int64_t sample, Interval squares) {
    const float* source = from.values<float>().data() + sample * sample_elements;
    float* target = to.mutable_values<float>().data() + sample * sample_elements;
    for (int64_t square = squares.begin; square < squares.end; ++square) {
      const Interval rows = Piece(square / across, kTransposedSide, height);
      const Interval columns = Piece(square % across, kTransposedSide, width);
      Transpose(source + rows.begin * width + columns.begin, width, rows.size(), columns.size(),
                target + columns.begin * height + rows.begin, height);
    }
  };
  return ShareStretches(from.shape()[0], DivideUp(height, kTransposedSide) * across,
                        4 * kWorkPerElement * kTransposedSide * kTransposedSide, context,
                        transpose);
}

// `to` = activation(`from` + `residual`), all FP32. `residual` may be null, and `from` may be `to`.
absl::Status ActivateSum(const v1::Activation& activation, const Tensor& from,
                         const Tensor* residual, Tensor& to, const Context& context) {
  const std::optional<Rectifier> rectifier = RectifierOf(activation);
  const Activation rest = rectifier ? Activation{} : LoopActivation(activation);
  const double work = (rectifier ? 1 : 4) * kWorkPerElement;
  return ShareStretches(1, from.elements(), work, context, [&](int64_t, Interval run) {
    for (int64_t start = run.begin; start < run.end; start += kActivatedElements) {
      const int64_t count = std::min(kActivatedElements, run.end - start);
      float* block = to.mutable_values<float>().data() + start;
      Rectify(rectifier.value_or(Rectifier{}), from.values<float>().data() + start,
              residual != nullptr ? residual->values<float>().data() + start : nullptr, block,
              count);
      Activate(rest, block, block, count);
    }
  });
}

class AdaptedKernel final : public Kernel {
 public:
  AdaptedKernel(std::unique_ptr<Kernel> kernel, Adaptation adaptation)
      : kernel_(std::move(kernel)),
        how_(std::move(adaptation)),
        moves_channels_(how_.channels_last != how_.kernel_channels_last),
        warning_(PrecisionWarning(RequestedPrecision(how_.fusion))) {}

  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                   Context& context) const override;

 private:
  // As FP32, in the kernel's layout.
  absl::StatusOr<Tensor> Arrange(Tensor tensor, Context& context) const;
  absl::StatusOr<Tensor> KernelInput(const Tensor& x, Context& context) const;
  // Writes `y` from FP32 `sums` in the kernel's layout, which may be `y` itself.
  absl::Status Deliver(Tensor sums, Tensor& y, Context& context) const;

  const std::unique_ptr<Kernel> kernel_;
  const Adaptation how_;
  const bool moves_channels_;
  const std::optional<Warning> warning_;
};

absl::StatusOr<Tensor> AdaptedKernel::Arrange(Tensor tensor, Context& context) const {
  tensor = Widened(tensor, DType::kFp32, context);
  if (!moves_channels_) return tensor;
  Tensor moved = context.buffers.Allocate(
      {DType::kFp32, WithChannelsMoved(tensor.shape(), how_.channels_last)});
  ABSL_RETURN_IF_ERROR(MoveChannels(tensor, how_.channels_last, moved, context));
  return moved;
}

absl::StatusOr<Tensor> AdaptedKernel::KernelInput(const Tensor& x, Context& context) const {
  ABSL_ASSIGN_OR_RETURN(Tensor input, Arrange(x, context));
  if (!IsIdentity(how_.fusion.before())) {
    Tensor activated = context.buffers.Allocate(input.spec());
    ABSL_RETURN_IF_ERROR(ActivateSum(how_.fusion.before(), input, nullptr, activated, context));
    input = std::move(activated);
  }
  if (how_.kernel_input == DType::kFp32) return input;
  Tensor narrow = context.buffers.Allocate({how_.kernel_input, input.shape()});
  Recast(input, narrow, context.threads);
  return narrow;
}

absl::Status AdaptedKernel::Deliver(Tensor sums, Tensor& y, Context& context) const {
  if (moves_channels_) {
    Tensor moved =
        y.dtype() == DType::kFp32 ? y : context.buffers.Allocate({DType::kFp32, y.shape()});
    ABSL_RETURN_IF_ERROR(MoveChannels(sums, how_.kernel_channels_last, moved, context));
    sums = std::move(moved);
  }
  if (y.dtype() != DType::kFp32) Recast(sums, y, context.threads);
  return absl::OkStatus();
}

absl::Status AdaptedKernel::Run(const NamedTensors& inputs, NamedTensors& outputs,
                                Context& context) const {
  if (warning_.has_value()) context.warnings.push_back(*warning_);
  Tensor& y = outputs.at("y");
  if (y.elements() == 0) return absl::OkStatus();

  ABSL_ASSIGN_OR_RETURN(Tensor x, KernelInput(inputs.at("x"), context));
  NamedTensors arranged = {{"x", std::move(x)}};
  std::optional<Tensor> residual;
  if (const Tensor* given = inputs.Find("residual")) {
    ABSL_ASSIGN_OR_RETURN(residual, Arrange(*given, context));
    if (!how_.fusion.residual()) arranged.Add("residual", *residual);
  }
  Tensor sums = y;
  if (moves_channels_ || y.dtype() != DType::kFp32) {
    sums = context.buffers.Allocate(
        {DType::kFp32,
         moves_channels_ ? WithChannelsMoved(y.shape(), how_.channels_last) : y.shape()});
  }
  NamedTensors results = {{"y", sums}};
  ABSL_RETURN_IF_ERROR(kernel_->Run(arranged, results, context));

  if (how_.fusion.residual() || !IsIdentity(how_.fusion.after())) {
    ABSL_RETURN_IF_ERROR(ActivateSum(how_.fusion.after(), sums,
                                     how_.fusion.residual() ? &*residual : nullptr, sums, context));
  }
  return Deliver(std::move(sums), y, context);
}

}  // namespace

std::optional<Rectifier> RectifierOf(const v1::Activation& activation) {
  const auto [kind, slope] = LoopActivation(activation);
  if (kind == Activation::kIdentity) return Rectifier{};
  if (kind == Activation::kRelu) return Rectifier{0};
  // Any other slope gives a NaN for minus infinity or -0 for 0, which a Rectifier does not.
  if (kind == Activation::kLeakyRelu && slope > 0) return Rectifier{slope};
  return std::nullopt;
}

size_t Adaptation::ScratchBytes(const TensorSpec& x, const TensorSpec& y, bool residual) const {
  // Each step makes a copy, and lets go of the one before.
  const int arranging = int{x.dtype != DType::kFp32} + int{channels_last != kernel_channels_last};
  const int of_x =
      arranging + int{!IsIdentity(fusion.before())} + int{kernel_input != DType::kFp32};
  const int of_y = arranging + int{residual && arranging > 0};
  return (std::min(of_x, 2) * x.elements() + of_y * y.elements()) * sizeof(float);
}

std::unique_ptr<Kernel> Adapted(std::unique_ptr<Kernel> kernel, Adaptation adaptation) {
  return std::make_unique<AdaptedKernel>(std::move(kernel), std::move(adaptation));
}

}  // namespace kiln
