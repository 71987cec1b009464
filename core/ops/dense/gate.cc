// y = activation(first half of x) * second half of x, along the last axis.

#include <cstdint>
#include <memory>

#include "absl/status/status_macros.h"
#include "core/ops/array/activations.h"
#include "core/ops/dense/checks.h"
#include "core/ops/dense/fp32_kernel.h"
#include "core/ops/dnnl/fusion.h"
#include "core/ops/parallel.h"
#include "core/ops/registry.h"
#include "kiln/v1/op.pb.h"

namespace kiln::dense {
namespace {

class GateKernel final : public Fp32Kernel {
 public:
  explicit GateKernel(Activation activation) : activation_(activation) {}

 private:
  absl::Status RunFp32(const NamedTensors& inputs, NamedTensors& outputs,
                       Context& context) const override {
    Tensor& output = outputs.at("y");
    const int64_t width = output.shape().back();
    const float* all_x = FloatsOf(inputs, "x");
    float* all_y = MutableFloats(output);
    const int threads = ThreadsFor(output.elements(), context.threads, kElementsPerThread);
    ParallelFor(threads, output.elements() / width, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const float* x = all_x + 2 * row * width;
        float* y = all_y + row * width;
        Activate(activation_, x, y, width);
#pragma omp simd
        for (int64_t i = 0; i < width; ++i) y[i] *= x[width + i];
      }
    });
    return absl::OkStatus();
  }

  const Activation activation_;
};

absl::StatusOr<Outline> InferGate(const v1::Op& op, const NamedSpecs& tensors,
                                  const OpLimits& /*limits*/) {
  ABSL_RETURN_IF_ERROR(CheckActivation("activation", op.gate().activation()));
  TensorSpec y = tensors.at("x");
  const bool halves = y.rank() > 0 && (y.shape.back() == kUnknownSize || y.shape.back() % 2 == 0);
  ABSL_RETURN_IF_ERROR(CheckData("x", y, halves, "[..., 2 * n]"));
  if (y.shape.back() != kUnknownSize) y.shape.back() /= 2;
  Outline outline = {.outputs = {{"y", y}}};
  Fp32Kernel::Reserve(tensors, outline);
  return outline;
}

absl::StatusOr<std::unique_ptr<Kernel>> PrepareGate(const v1::Op& op,
                                                    const NamedTensors& /*weights*/,
                                                    Context& /*context*/) {
  return std::make_unique<GateKernel>(LoopActivation(op.gate().activation()));
}

const RegisteredOp kGate(v1::Op::kGate, {.ports = OnlyX,
                                         .infer = InferGate,
                                         .prepare = PrepareGate,
                                         .axes = {.follow = FollowAllButLast},
                                         .rewrites = {.per_token = PerToken::kCheap}});

}  // namespace
}  // namespace kiln::dense
