// y = x * weight + bias, with what its fusion adds.

#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "core/ops/dense/checks.h"
#include "core/ops/dense/fp32_kernel.h"
#include "core/ops/dnnl/fusion.h"
#include "core/ops/dnnl/precision.h"
#include "core/ops/linear/layer.h"
#include "core/ops/registry.h"
#include "kiln/v1/op.pb.h"

namespace kiln::dense {
namespace {

class LinearKernel : public Fp32Kernel {
 public:
  LinearKernel(LinearLayer layer, std::optional<Warning> warning)
      : layer_(std::move(layer)), warning_(std::move(warning)) {}

 private:
  absl::Status RunFp32(const NamedTensors& inputs, NamedTensors& outputs,
                       Context& context) const override {
    if (warning_) context.warnings.push_back(*warning_);
    Tensor& y = outputs.at("y");
    return layer_.Run(FloatsOf(inputs, "x"), y.elements() / layer_.outputs(),
                      FloatsOf(inputs, "residual"), MutableFloats(y), context);
  }

  const LinearLayer layer_;
  const std::optional<Warning> warning_;
};

Ports LinearPorts(const v1::Op& op) {
  const v1::Linear& options = op.linear();
  Ports ports = {{.name = "x"}, {.name = "weight", .weight = true}};
  if (!options.has_bias() || options.bias()) {
    ports.push_back({.name = "bias", .optional = true, .weight = true});
  }
  if (options.fusion().residual()) ports.push_back({.name = "residual"});
  return ports;
}

absl::StatusOr<Outline> InferLinear(const v1::Op& op, const NamedSpecs& tensors,
                                    const OpLimits& /*limits*/) {
  const v1::Fusion& fusion = op.linear().fusion();
  const bool transposed = op.linear().layout() == v1::PYTORCH;
  const std::string_view layout = transposed ? "[out, in]" : "[in, out]";
  const TensorSpec& x = tensors.at("x");
  const TensorSpec& weight = tensors.at("weight");
  ABSL_RETURN_IF_ERROR(CheckFusion(fusion, /*takes_int8=*/true));
  ABSL_RETURN_IF_ERROR(CheckData("x", x, x.rank() >= 1, "[..., in]"));
  if (!IsFloat(weight.dtype) || weight.rank() != 2 || std::ranges::count(weight.shape, 0) > 0) {
    return Invalid("weight must be floats ", layout, " and not empty, but is ", weight);
  }
  const int64_t inputs = weight.shape[transposed ? 1 : 0];
  const int64_t outputs = weight.shape[transposed ? 0 : 1];
  if (!SizesMatch(x.shape.back(), inputs)) {
    const std::string_view hint = transposed ? "; if it is [in, out], set layout: BURN"
                                             : "; if it is [out, in], set layout: PYTORCH";
    return Invalid("the last axis of x ", FormatShape(x.shape), " has ", x.shape.back(),
                   " elements, but weight ", FormatShape(weight.shape), ", read as ", layout,
                   ", takes ", inputs, x.shape.back() == outputs ? hint : "");
  }
  ABSL_RETURN_IF_ERROR(CheckWeight(tensors, "bias", {outputs}));
  TensorSpec y = x;
  y.shape.back() = outputs;
  ABSL_RETURN_IF_ERROR(CheckResidual(tensors, y));

  Outline outline = {.outputs = {{"y", y}}, .in_place = fusion.residual() ? "residual" : ""};
  Fp32Kernel::Reserve(tensors, outline);
  LinearLayer::Reserve(LeadingElements(x, 1), inputs, outputs, fusion, outline, weight.dtype);
  return outline;
}

absl::StatusOr<std::unique_ptr<Kernel>> PrepareLinear(const v1::Op& op, const NamedTensors& weights,
                                                      Context& context) {
  const v1::Linear& options = op.linear();
  ABSL_ASSIGN_OR_RETURN(LinearLayer layer,
                        LinearLayer::Pack(weights.at("weight"), options.layout() == v1::PYTORCH,
                                          weights.Find("bias"), options.fusion(), context));
  return std::make_unique<LinearKernel>(std::move(layer),
                                        PrecisionWarning(RequestedPrecision(options.fusion())));
}

// The layout stays as it is, since whether it was stated matters to the binding of weights.
void FillLinearDefaults(v1::Op& op) {
  v1::Linear& options = *op.mutable_linear();
  if (!options.has_bias()) options.set_bias(true);
  if (options.fusion().precision() == v1::DATA_TYPE_UNSPECIFIED) {
    options.mutable_fusion()->set_precision(v1::FP32);
  }
}

WeightOutputs LinearWeightOutputs(const v1::Op& op) {
  return {.axis = op.linear().layout() == v1::PYTORCH ? 0 : 1};
}

std::optional<int64_t> LinearWidth(const OpNode& node) {
  const SizeList* weight = node.weights.Find("weight");
  if (weight == nullptr) return std::nullopt;
  return (*weight)[1 - LinearWeightOutputs(node.op).axis];
}

const RegisteredOp kLinear(v1::Op::kLinear,
                           {.ports = LinearPorts,
                            .infer = InferLinear,
                            .prepare = PrepareLinear,
                            .fill_defaults = FillLinearDefaults,
                            .axes = {.follow = FollowAllButLast, .width = LinearWidth},
                            .rewrites = {.weight_outputs = LinearWeightOutputs,
                                         .channels_always_last = true,
                                         .takes_int8 = true,
                                         .per_token = PerToken::kCostly}});

}  // namespace
}  // namespace kiln::dense
