// How a run starts: it chooses its parameters, gathers their state, and copies both.

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/optimizer/checkpoint.h"
#include "core/optimizer/config.h"
#include "core/optimizer/received.h"
#include "core/optimizer/run.h"
#include "core/record/builder.h"
#include "core/tensor/convert.h"

namespace kiln::train {
namespace {

// The pool's buffers have huge pages, which make a step faster.
Tensor PrivateCopy(const Tensor& tensor, DType dtype, BufferPool& buffers) {
  Tensor copy = buffers.Allocate({dtype, tensor.shape()});
  if (tensor.dtype() == dtype) {
    std::ranges::copy(tensor.bytes(), copy.mutable_bytes().begin());
    return copy;
  }
  const size_t from = ElementSize(tensor.dtype());
  const size_t to = ElementSize(dtype);
  for (int64_t i = 0, count = tensor.elements(); i < count; ++i) {
    StoreFloat(dtype, LoadElement(tensor.dtype(), tensor.buffer().get() + i * from),
               copy.buffer().get() + i * to);
  }
  return copy;
}

size_t Fp32Bytes(const Tensor& tensor) { return tensor.elements() * sizeof(float); }

absl::Status AboutSum(std::string_view path, const absl::Status& status) {
  return status.ok() ? status : About("the sum of " + Quoted(path), status);
}

// Replaces the parameter's sum, if it has or needs one, by one of its own.
absl::Status CopySum(Parameter& parameter, BufferPool& buffers) {
  Tensor& sum = parameter.state.sum;
  if (!parameter.has_state) {
    if (!parameter.tuned) return absl::OkStatus();
    sum = buffers.Allocate({DType::kFp32, parameter.weight.shape()});
    std::ranges::fill(sum.mutable_values<float>(), 0.0F);
    return absl::OkStatus();
  }
  if (!IsFloat(sum.dtype()) || sum.shape() != parameter.weight.shape()) {
    return absl::InvalidArgumentError(
        absl::StrCat("it is ", sum.spec(), ", but the parameter is ", parameter.weight.spec()));
  }
  const bool was_half = sum.dtype() == DType::kFp16;
  sum = PrivateCopy(sum, DType::kFp32, buffers);
  parameter.peaks.sum = Peak(sum.values<float>());
  if (!std::isfinite(parameter.peaks.sum)) {
    return absl::InvalidArgumentError(
        absl::StrCat("it is not finite", was_half ? "; half precision ends at 65504" : ""));
  }
  if (std::ranges::any_of(sum.values<float>(), [](float value) { return value < 0; })) {
    return absl::InvalidArgumentError("it has a negative element, which no sum of squares has");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Run>> Run::Start(Origin origin, v1::StartRequest& request,
                                                const Budget& budget,
                                                std::vector<std::string>& warnings) {
  const Record& base = origin.record;
  if (base.positional()) {
    return absl::FailedPreconditionError(
        "its record is bincode, which has no names to tell parameters from running statistics by; "
        "give it names with kiln convert --like");
  }
  auto run = absl::WrapUnique(new Run);
  ABSL_ASSIGN_OR_RETURN(run->config_,
                        CompleteConfig(request.has_config() ? request.config() : origin.config));
  run->parameters_ = ListParameters(base);
  if (run->parameters_.empty())
    return absl::FailedPreconditionError("its record has no parameters");
  for (Parameter& parameter : run->parameters_) run->by_path_[parameter.path] = &parameter;
  ABSL_RETURN_IF_ERROR(run->Choose(request));

  if (origin.optimizer) {
    ABSL_RETURN_IF_ERROR(
        About(origin.optimizer_name, ReadStates(*origin.optimizer, run->parameters_)));
    if (std::ranges::any_of(origin.optimizer->tensors(), [](const RecordTensor& entry) {
          return ElementSize(entry.tensor.dtype()) < sizeof(float);
        })) {
      warnings.push_back(origin.optimizer_name +
                         " is in half precision, so its sums are rounded and small ones are lost");
    }
  }
  ABSL_RETURN_IF_ERROR(run->TakeStates(request, base, budget));
  ABSL_RETURN_IF_ERROR(run->CopyTensors(
      base, base.bytes() + (origin.optimizer ? origin.optimizer->bytes() : 0), budget));
  run->step_ = origin.step;
  for (const Parameter& parameter : run->parameters_) {
    run->step_ = std::max(run->step_, parameter.state.time);
  }
  return run;
}

absl::Status Run::Choose(const v1::StartRequest& request) {
  std::vector<std::string_view> paths;
  paths.reserve(parameters_.size());
  for (const Parameter& parameter : parameters_) paths.push_back(parameter.path);
  ABSL_ASSIGN_OR_RETURN(const std::vector<bool> chosen,
                        Match({request.parameters().begin(), request.parameters().end()}, paths));
  for (size_t i = 0; i < parameters_.size(); ++i) parameters_[i].tuned = chosen[i];
  return absl::OkStatus();
}

absl::Status Run::TakeStates(v1::StartRequest& request, const Record& base, const Budget& budget) {
  std::vector<Parameter*> owners;
  std::vector<v1::Tensor*> sums;
  absl::flat_hash_set<const Parameter*> seen;
  size_t bytes = 0;
  for (v1::LrDecayState& state : *request.mutable_states()) {
    ABSL_ASSIGN_OR_RETURN(Parameter * parameter, Find(state.path(), base));
    if (!seen.insert(parameter).second) {
      return absl::InvalidArgumentError(Quoted(state.path()) + " has two states");
    }
    if (state.time() < 0 || state.time() > kMaxTime) {
      return absl::InvalidArgumentError(absl::StrCat("the time of ", Quoted(state.path()), " is ",
                                                     state.time(), ", not from 0 to ", kMaxTime));
    }
    const absl::StatusOr<TensorSpec> spec = CheckFloats(state.sum(), budget);
    ABSL_RETURN_IF_ERROR(AboutSum(state.path(), spec.status()));
    bytes += spec->bytes();
    parameter->has_state = true;
    parameter->state.time = state.time();
    owners.push_back(parameter);
    sums.push_back(state.mutable_sum());
  }
  ABSL_RETURN_IF_ERROR(budget.reserve(bytes));
  const std::vector<Received> received = Receive(sums, /*with_squares=*/false, budget);
  for (size_t i = 0; i < owners.size(); ++i) owners[i]->state.sum = received[i].values;
  return absl::OkStatus();
}

absl::Status Run::CopyTensors(const Record& base, size_t origin_bytes, const Budget& budget) {
  const auto changes = [&](const RecordTensor& entry) {
    const auto found = by_path_.find(entry.path);
    if (found != by_path_.end()) return found->second->tuned;
    return IsFloat(entry.tensor.dtype()) && IsRunningStatistic(entry.path);
  };
  size_t copied = 0;
  size_t replaced = 0;
  for (const RecordTensor& entry : base.tensors()) {
    if (!changes(entry)) continue;
    copied += Fp32Bytes(entry.tensor);
    replaced += entry.tensor.spec().bytes();
  }
  for (const Parameter& parameter : parameters_) {
    if (parameter.tuned || parameter.has_state) copied += Fp32Bytes(parameter.weight);
  }
  // Sharing any tensor keeps the whole file in memory, so if at least half of the file is being
  // copied anyway, copy the rest too.
  const bool shares = replaced < base.bytes() / 2;
  if (!shares) copied += base.bytes() - replaced;
  bytes_ = copied + (shares ? base.bytes() : 0);
  ABSL_RETURN_IF_ERROR(budget.hold(origin_bytes + copied));

  RecordBuilder builder({.tensors = base.tensors().size()});
  builder.encoding() = base.encoding();
  builder.metadata() = base.metadata();
  for (RecordTensor entry : base.tensors()) {
    if (changes(entry)) {
      entry.tensor = PrivateCopy(entry.tensor, DType::kFp32, budget.buffers);
    } else if (!shares) {
      entry.tensor = PrivateCopy(entry.tensor, entry.tensor.dtype(), budget.buffers);
    }
    if (const auto found = by_path_.find(entry.path); found != by_path_.end()) {
      Parameter& parameter = *found->second;
      ABSL_RETURN_IF_ERROR(AboutSum(parameter.path, CopySum(parameter, budget.buffers)));
      parameter.weight = entry.tensor;
      if (parameter.tuned) parameter.peaks.weight = Peak(parameter.weight.values<float>());
    }
    ABSL_RETURN_IF_ERROR(builder.Add(std::move(entry)));
  }
  ABSL_ASSIGN_OR_RETURN(record_, std::move(builder).Finish(base.root().value));
  return absl::OkStatus();
}

}  // namespace kiln::train
