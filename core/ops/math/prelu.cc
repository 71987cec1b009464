// y = x where x is not negative, and otherwise x * alpha, with an alpha for each channel.

#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "core/ops/array/definition.h"
#include "core/ops/array/walk.h"
#include "core/ops/simd/as_fp32.h"

namespace kiln::array {
namespace {

int SlopeAxis(const v1::Op& op, int rank) { return op.prelu().channels_last() ? rank - 1 : 1; }

class PreluKernel final : public Kernel {
 public:
  PreluKernel(v1::Op op, Tensor alpha) : op_(std::move(op)), alpha_(std::move(alpha)) {}

  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                   Context& context) const override {
    Tensor& y = outputs[0].value;
    if (y.elements() == 0) return absl::OkStatus();
    Shape slopes(y.shape().size(), 1);
    if (alpha_.elements() > 1) slopes[SlopeAxis(op_, y.spec().rank())] = alpha_.elements();
    const Axes axes = BroadcastAxes(y.shape(), slopes, y.shape());
    const int64_t step = axes.back().b;
    const Tensor wide = Widened(inputs.at("x"), DType::kFp32, context);
    WriteFloats(y, context, [&](float* out) {
      ForEachStretch(axes, 1, context.threads, [&](const Stretch& run) {
        const float* x = wide.values<float>().data() + run.index;
        const float* alpha = alpha_.values<float>().data() + run.b;
        float* to = out + run.index;
#pragma omp simd
        for (int64_t i = 0; i < run.count; ++i) to[i] = x[i] * (x[i] < 0 ? alpha[i * step] : 1);
      });
    });
    return absl::OkStatus();
  }

 private:
  const v1::Op op_;
  const Tensor alpha_;
};

Ports PreluPorts(const v1::Op& /*op*/) {
  return {{"x"}, {.name = "alpha", .weight = true, .alias = "weight"}};
}

absl::StatusOr<Outline> InferPrelu(const v1::Op& op, const NamedSpecs& tensors,
                                   const OpLimits& /*limits*/) {
  const TensorSpec& x = tensors.at("x");
  const TensorSpec& alpha = tensors.at("alpha");
  ABSL_RETURN_IF_ERROR(CheckFloat(x));
  const int64_t channels = x.rank() < 2 ? 1 : x.shape[SlopeAxis(op, x.rank())];
  if (!IsFloat(alpha.dtype) || alpha.rank() != 1 ||
      (alpha.shape[0] != 1 && !SizesMatch(alpha.shape[0], channels))) {
    return Invalid("alpha must be floats [1], or one for each channel of x ", FormatShape(x.shape),
                   ", but is ", alpha);
  }
  return Outline{
      .outputs = {{"y", x}},
      .in_place = "x",
      .scratch_bytes = 2 * WideningBytes(x),
      .prepared_bytes = TensorSpec{DType::kFp32, alpha.shape}.CheckedBytes().value_or(0)};
}

absl::StatusOr<std::unique_ptr<Kernel>> PreparePrelu(const v1::Op& op, const NamedTensors& weights,
                                                     Context& /*context*/) {
  return std::make_unique<PreluKernel>(op, WeightAsFp32(weights.at("alpha")));
}

std::optional<int> FollowAllButChannels(const OpNode& node, std::string_view port, int axis,
                                        size_t /*output*/) {
  return AxisIf(port == "x" && axis != SlopeAxis(node.op, std::ssize(node.x())), axis);
}

const RegisteredOp kPrelu(v1::Op::kPrelu,
                          {.ports = PreluPorts,
                           .infer = InferPrelu,
                           .prepare = PreparePrelu,
                           .axes = {.follow = FollowAllButChannels, .size = SizeOfX},
                           .rewrites = {.channels_last = ChannelsLast::kByAttribute}});

}  // namespace
}  // namespace kiln::array
