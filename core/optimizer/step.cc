// A run's step: check its number, take in its tensors, and either apply it or repeat the answer.

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/hash/hash.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/optimizer/norm_pass.h"
#include "core/optimizer/received.h"
#include "core/optimizer/run.h"

namespace kiln::train {

struct Run::Intake {
  size_t fingerprint = 0;
  std::vector<Gradient> gradients;

  // For a norm, whose gradients are yet to be computed.
  std::optional<NormPass> pass;
  Tensor x;
  Tensor objective;
  NamedTensors weights;
  // Those of `weights` that are tuned.
  Named<Parameter*> tuned;
};

absl::StatusOr<Run::Intake> Run::TakeGradients(v1::StepRequest::Gradients& step,
                                               const Budget& budget) {
  if (step.tensors().empty()) return absl::InvalidArgumentError("the step has no gradients");
  Intake intake;
  std::vector<v1::Tensor*> tensors;
  absl::flat_hash_set<const Parameter*> seen;
  size_t bytes = 0;
  for (v1::Tensor& tensor : *step.mutable_tensors()) {
    ABSL_ASSIGN_OR_RETURN(Parameter * parameter, Find(tensor.name(), *record_));
    const auto refuse = [&](const absl::Status& status) {
      return About("the gradient of " + Quoted(tensor.name()), status);
    };
    if (!parameter->tuned) {
      return refuse(absl::InvalidArgumentError("the run was not started with that parameter"));
    }
    if (!seen.insert(parameter).second) return refuse(absl::InvalidArgumentError("it comes twice"));
    const absl::StatusOr<TensorSpec> spec = CheckFloats(tensor, budget);
    if (!spec.ok()) return refuse(spec.status());
    if (spec->shape != parameter->weight.shape()) {
      return refuse(absl::InvalidArgumentError(
          absl::StrCat("it has shape ", FormatShape(spec->shape), ", but the parameter has ",
                       FormatShape(parameter->weight.shape()))));
    }
    bytes += spec->bytes();
    tensors.push_back(&tensor);
    intake.gradients.push_back({parameter});
  }
  ABSL_RETURN_IF_ERROR(budget.reserve(bytes));
  std::vector<Received> received = Receive(tensors, config_.grad_clipping().has_norm(), budget);
  for (size_t i = 0; i < received.size(); ++i) {
    // The hashes are added, since the order of the gradients makes no difference to the step.
    intake.fingerprint += absl::HashOf(tensors[i]->name(), received[i].fingerprint);
    intake.gradients[i].received = std::move(received[i]);
  }
  return intake;
}

absl::StatusOr<Run::Intake> Run::TakeNorm(v1::StepRequest::Norm& step, Binder bind,
                                          const Budget& budget) {
  if (!step.unknown_fields().empty()) {
    return absl::UnimplementedError("the step has a field that this server does not know");
  }
  ABSL_RETURN_IF_ERROR(NormPass::Check(step.op()));
  if (!step.has_x() || (!step.has_target() && !step.has_diff_y())) {
    return absl::InvalidArgumentError("a norm's step needs x, and either diff_y or target");
  }
  Intake intake;
  ABSL_ASSIGN_OR_RETURN(intake.weights, bind(*step.mutable_op(), *record_, step.path()));
  for (const RecordTensor* entry : record_->Under(step.path())) {
    const auto found = by_path_.find(entry->path);
    if (found == by_path_.end() || !found->second->tuned) continue;
    for (const auto& [port, weight] : intake.weights) {
      if (weight.buffer() == entry->tensor.buffer()) intake.tuned.Add(port, found->second);
    }
  }
  if (intake.tuned.empty()) {
    return absl::InvalidArgumentError("the run was not started with any parameter under " +
                                      Quoted(step.path()));
  }

  const std::string_view names[] = {"x", step.has_target() ? "target" : "diff_y"};
  v1::Tensor* const tensors[] = {step.mutable_x(),
                                 step.has_target() ? step.mutable_target() : step.mutable_diff_y()};
  const absl::StatusOr<TensorSpec> x = CheckFloats(*tensors[0], budget);
  ABSL_RETURN_IF_ERROR(About(names[0], x.status()));
  const absl::StatusOr<TensorSpec> objective = CheckFloats(*tensors[1], budget);
  ABSL_RETURN_IF_ERROR(About(names[1], objective.status()));
  if (*objective != *x) {
    return absl::InvalidArgumentError(absl::StrCat(names[1], " has shape ",
                                                   FormatShape(objective->shape), ", but x has ",
                                                   FormatShape(x->shape)));
  }
  ABSL_ASSIGN_OR_RETURN(intake.pass, NormPass::Create(step, intake.weights, *x, budget));
  ABSL_RETURN_IF_ERROR(budget.CheckOutput(x->bytes()));
  ABSL_RETURN_IF_ERROR(budget.reserve(2 * x->bytes() + intake.pass->bytes()));
  const std::vector<Received> received = Receive(tensors, /*with_squares=*/false, budget);
  for (size_t i = 0; i < received.size(); ++i) {
    if (std::isfinite(received[i].peak)) continue;
    return absl::InvalidArgumentError(absl::StrCat(names[i], " is not finite"));
  }
  intake.x = received[0].values;
  intake.objective = received[1].values;
  intake.fingerprint = absl::HashOf(step.op().SerializeAsString(), step.path(), step.has_target(),
                                    step.has_momentum(), step.momentum(), received[0].fingerprint,
                                    received[1].fingerprint);
  return intake;
}

absl::StatusOr<Run::Intake> Run::Take(v1::StepRequest& request, Binder bind, const Budget& budget) {
  if (!request.unknown_fields().empty()) {
    return absl::UnimplementedError("the step has a field that this server does not know");
  }
  const double rate = request.learning_rate();
  if (!request.has_learning_rate()) return absl::InvalidArgumentError("learning_rate is missing");
  if (!std::isfinite(rate) || rate < 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("learning_rate is ", rate, ", but must be finite and not negative"));
  }
  ABSL_ASSIGN_OR_RETURN(Intake intake, request.has_norm()
                                           ? TakeNorm(*request.mutable_norm(), bind, budget)
                                           : TakeGradients(*request.mutable_gradients(), budget));
  intake.fingerprint = absl::HashOf(intake.fingerprint, rate);
  return intake;
}

absl::StatusOr<v1::StepResponse> Run::Apply(Intake& intake, double learning_rate,
                                            const Budget& budget) {
  v1::StepResponse response;
  response.set_step(step_ + 1);
  NamedTensors statistics;
  if (intake.pass) {
    absl::StatusOr<NormPass::Result> result;
    budget.compute([&](Context& context) {
      result = intake.pass->Run(intake.x, intake.objective, context);
      for (const Warning& warning : context.warnings) response.add_warnings(warning.message);
    });
    ABSL_RETURN_IF_ERROR(result.status());
    if (result->loss) response.set_loss(*result->loss);
    Send("diff_x", result->diff_x, *response.mutable_diff_x());
    for (const auto& [port, parameter] : intake.tuned) {
      intake.gradients.push_back({parameter, Received::Of(result->gradients.at(port))});
    }
    statistics = std::move(result->statistics);
    // The response is kept in case the caller repeats the step.
    ABSL_RETURN_IF_ERROR(budget.hold(std::max(bytes(), bytes_ + result->diff_x.spec().bytes())));
  }
  ABSL_RETURN_IF_ERROR(Descend(config_, learning_rate, intake.gradients, budget));
  for (const auto& [port, moved] : statistics) {
    std::ranges::copy(moved.bytes(), intake.weights.at(port).mutable_bytes().begin());
  }
  return response;
}

absl::StatusOr<v1::StepResponse> Run::Step(v1::StepRequest& request, Binder bind,
                                           const Budget& budget) {
  const bool repeats = latest_ && request.step() == step_;
  if (!repeats && request.step() != step_ + 1) {
    return absl::FailedPreconditionError(
        absl::StrCat("expected step ", step_ + 1, ", but got step ", request.step()));
  }
  absl::StatusOr<Intake> intake = Take(request, bind, budget);
  if (repeats) {
    if (absl::IsResourceExhausted(intake.status())) return intake.status();
    if (intake.ok() && intake->fingerprint == latest_->fingerprint) return latest_->response;
    return absl::AbortedError(absl::StrCat(
        "step ", step_, " has been taken with a different request; the next is ", step_ + 1));
  }
  ABSL_RETURN_IF_ERROR(intake.status());
  ABSL_ASSIGN_OR_RETURN(v1::StepResponse response, Apply(*intake, request.learning_rate(), budget));
  ++step_;
  latest_ = Taken{intake->fingerprint, std::move(response)};
  return latest_->response;
}

}  // namespace kiln::train
