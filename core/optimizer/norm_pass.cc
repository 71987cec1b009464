#include "core/optimizer/norm_pass.h"

#include <cmath>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/ops/registry.h"
#include "core/optimizer/arithmetic.h"

namespace kiln::train {
namespace {

// Calls `visit` with the message of a norm. False for any other op.
template <typename Visit>
bool VisitNorm(v1::Op& op, Visit visit) {
  if (op.has_layer_norm()) {
    visit(*op.mutable_layer_norm());
  } else if (op.has_rms_norm()) {
    visit(*op.mutable_rms_norm());
  } else if (op.has_group_norm()) {
    visit(*op.mutable_group_norm());
  } else if (op.has_instance_norm()) {
    visit(*op.mutable_instance_norm());
  } else if (op.has_batch_norm()) {
    visit(*op.mutable_batch_norm());
  } else {
    return false;
  }
  return true;
}

absl::Status CheckFinite(std::string_view name, const Tensor& tensor) {
  if (std::isfinite(Peak(tensor.values<float>()))) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the step would make ", name, " not finite"));
}

// Turns `y` into the gradient of its mean squared error, and returns the error.
double Differentiate(std::span<float> y, std::span<const float> target) {
  const auto count = static_cast<double>(y.size());
  for (size_t i = 0; i < y.size(); ++i) y[i] -= target[i];
  const double loss = SumOfSquares(y) / count;
  const auto slope = static_cast<float>(2 / count);
  for (float& difference : y) difference *= slope;
  return loss;
}

}  // namespace

absl::Status NormPass::Check(const v1::Op& op) {
  ABSL_RETURN_IF_ERROR(FindOp(op).status());
  std::string_view fault;
  v1::Op copy = op;
  const bool is_norm = VisitNorm(copy, [&](const auto& norm) {
    if (norm.has_prop_kind()) fault = "leave out prop_kind, since a step runs both ways";
  });
  if (!is_norm) {
    fault =
        "a step runs layer_norm, rms_norm, group_norm, instance_norm or batch_norm; for any other "
        "op, send the gradients";
  }
  return fault.empty() ? absl::OkStatus() : About(OpName(op), absl::InvalidArgumentError(fault));
}

absl::StatusOr<NormPass> NormPass::Create(const v1::StepRequest::Norm& step, NamedTensors weights,
                                          const TensorSpec& x, const Budget& budget) {
  if (step.op().group_norm().variance_from_sqrt()) {
    return absl::InvalidArgumentError(
        "group_norm: variance_from_sqrt, the default for a record of Burn 0.11, has no backward "
        "pass; send the gradients, or set it to false in the manifest and in the calls");
  }
  NormPass pass;
  pass.weights_ = std::move(weights);
  pass.has_target_ = step.has_target();
  if (step.op().has_batch_norm() && !step.op().batch_norm().use_global_stats()) {
    pass.momentum_ = step.has_momentum() ? step.momentum() : 0.1;
  } else if (step.has_momentum()) {
    return absl::InvalidArgumentError("momentum is for a batch_norm without use_global_stats");
  }
  if (std::isnan(step.momentum()) || step.momentum() < 0 || step.momentum() > 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("momentum is ", step.momentum(), ", but must be from 0 to 1"));
  }
  if (x.elements() == 0) return absl::InvalidArgumentError("x has no elements");
  if (pass.has_target_ || pass.momentum_) {
    ABSL_ASSIGN_OR_RETURN(pass.forward_,
                          pass.Prepare(step.op(), v1::FORWARD_TRAINING, {{"x", x}}, budget));
  }
  ABSL_ASSIGN_OR_RETURN(pass.backward_,
                        pass.Prepare(step.op(), v1::BACKWARD, {{"x", x}, {"diff_y", x}}, budget));
  return pass;
}

absl::StatusOr<NormPass::Direction> NormPass::Prepare(v1::Op op, v1::PropKind kind,
                                                      const NamedSpecs& inputs,
                                                      const Budget& budget) {
  VisitNorm(op, [&](auto& norm) { norm.set_prop_kind(kind); });
  Direction direction;
  ABSL_ASSIGN_OR_RETURN(direction.module, Module::Create(std::move(op), weights_));
  ABSL_ASSIGN_OR_RETURN(direction.outline, direction.module->Infer(inputs, budget.op_limits));
  const Outline& outline = direction.outline;
  for (const auto& [name, spec] : outline.outputs) bytes_ += spec.bytes();
  bytes_ += outline.scratch_bytes_per_thread * budget.threads + outline.scratch_bytes +
            outline.prepared_bytes;
  return direction;
}

absl::StatusOr<NamedTensors> NormPass::Direction::Run(const NamedTensors& inputs,
                                                      Context& context) const {
  NamedTensors outputs;
  for (const auto& [name, spec] : outline.outputs)
    outputs.Add(name, context.buffers.Allocate(spec));
  ABSL_RETURN_IF_ERROR(module->Run(inputs, outputs, context));
  return outputs;
}

absl::Status NormPass::MoveStatistics(const NamedTensors& batch, Result& result) const {
  constexpr std::pair<std::string_view, std::string_view> kStatistics[] = {
      {"running_mean", "mean"}, {"running_var", "variance"}};
  const auto kept = static_cast<float>(1 - *momentum_);
  const auto taken = static_cast<float>(*momentum_);
  for (const auto& [running, own] : kStatistics) {
    if (!weights_.contains(running)) continue;
    const std::span<const float> before = weights_.at(running).values<float>();
    const std::span<const float> seen = batch.at(own).values<float>();
    Tensor moved = Tensor::Allocate(weights_.at(running).spec());
    const std::span<float> after = moved.mutable_values<float>();
    for (size_t i = 0; i < after.size(); ++i) after[i] = before[i] * kept + seen[i] * taken;
    ABSL_RETURN_IF_ERROR(CheckFinite(running, moved));
    result.statistics.Add(running, std::move(moved));
  }
  return absl::OkStatus();
}

absl::StatusOr<NormPass::Result> NormPass::Run(const Tensor& x, const Tensor& objective,
                                               Context& context) const {
  Result result;
  Tensor diff_y = objective;
  if (forward_.module != nullptr) {
    ABSL_ASSIGN_OR_RETURN(const NamedTensors outputs, forward_.Run({{"x", x}}, context));
    if (momentum_) {
      ABSL_RETURN_IF_ERROR(MoveStatistics(outputs, result));
    }
    if (has_target_) {
      diff_y = outputs.at("y");
      result.loss = Differentiate(diff_y.mutable_values<float>(), objective.values<float>());
      if (!std::isfinite(*result.loss)) return absl::InvalidArgumentError("the loss is not finite");
    }
  }
  ABSL_ASSIGN_OR_RETURN(const NamedTensors outputs,
                        backward_.Run({{"x", x}, {"diff_y", diff_y}}, context));
  result.diff_x = outputs.at("diff_x");
  ABSL_RETURN_IF_ERROR(CheckFinite("diff_x", result.diff_x));
  for (const auto& [name, tensor] : outputs) {
    if (name != "diff_x") result.gradients.Add(name.substr(name.find('_') + 1), tensor);
  }
  return result;
}

}  // namespace kiln::train
