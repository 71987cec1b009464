#include "core/plan/plan.h"

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/numeric/int128.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"
#include "core/ops/team.h"
#include "core/plan/profile.h"

namespace kiln {
namespace {

absl::Status Labelled(std::string_view label, const absl::Status& status) {
  return label.empty() ? status : About(label, status);
}

size_t Saturate(absl::uint128 bytes) {
  return static_cast<size_t>(std::min<absl::uint128>(bytes, std::numeric_limits<int64_t>::max()));
}

}  // namespace

Plan::Plan(size_t steps, Profile* profile) : profile_(profile) {
  steps_.reserve(steps);
  values_.reserve(steps + 8);
}

Plan::Value Plan::AddInput(TensorSpec spec) {
  values_.push_back({std::move(spec), static_cast<Value>(input_count_)});
  return input_count_++;
}

absl::StatusOr<Plan::Values> Plan::AddStep(std::string_view label, const Module& module,
                                           const Values& inputs, const OpLimits& limits) {
  limits_ = limits;
  NamedSpecs specs;
  for (const auto& [name, value] : inputs) {
    specs.Add(name, values_[value].spec);
    values_[value].last_use = steps_.size();
  }
  absl::StatusOr<Outline> outline = module.Infer(specs, limits);
  if (!outline.ok()) return Labelled(label, outline.status());
  const View view = outline->view;
  Values outputs;
  for (auto& [name, spec] : outline->outputs) {
    // The next step may rely on sizes that do not overflow.
    TensorSpec known = spec;
    std::ranges::replace(known.shape, kUnknownSize, 1);
    if (const auto bytes = known.CheckedBytes(); !bytes.ok()) {
      return Labelled(label, About(absl::StrCat(module.name(), ": ", name), bytes.status()));
    }
    const auto value = static_cast<Value>(values_.size());
    const Value owner = view == View::kAlways ? values_[inputs.at("x")].owner : value;
    outputs.Add(name, value);
    values_.push_back({std::move(spec), owner, steps_.size()});
  }
  steps_.push_back({label, &module, inputs, outputs, view, outline->skips_padding,
                    outline->in_place, outline->scratch_bytes_per_thread, outline->scratch_bytes,
                    outline->prepared_bytes});
  return outputs;
}

absl::Status Plan::SetOutputs(const Values& offered, std::span<const std::string> wanted) {
  if (wanted.empty()) outputs_ = offered;
  for (const std::string& name : wanted) {
    if (outputs_.contains(name)) {
      return absl::InvalidArgumentError(absl::StrCat("output ", Quoted(name), " is wanted twice"));
    }
    const auto found = std::ranges::find(offered, name, &Values::Entry::name);
    if (found == offered.end()) {
      return absl::InvalidArgumentError(absl::StrCat("there is no output ", Quoted(name),
                                                     "; there are ", ListNames(offered.names())));
    }
    outputs_.Add(found->name, found->value);
  }
  for (const auto& output : outputs_) values_[output.value].last_use = kNever;
  if (std::ranges::any_of(steps_, &Step::skips_padding)) {
    for (size_t input = 0; input < input_count_; ++input) values_[input].last_use = kNever;
  }
  return absl::OkStatus();
}

NamedSpecs Plan::OutputSpecs() const {
  NamedSpecs specs;
  for (const auto& [name, value] : outputs_) specs.Add(name, spec(value));
  return specs;
}

Plan::Footprint Plan::Measure(int threads) const {
  // By owner, how many of the values in its buffer are still needed.
  absl::InlinedVector<int, 32> holders(values_.size());
  absl::uint128 live = 0;
  const auto hold = [&](Value value) {
    if (holders[values_[value].owner]++ == 0) live += spec(value).bytes();
  };
  for (size_t value = 0; value < input_count_; ++value) hold(value);
  absl::uint128 peak = live;
  for (size_t index = 0; index < steps_.size(); ++index) {
    const Step& step = steps_[index];
    for (const auto& output : step.outputs) hold(output.value);
    const Value* source = step.inputs.Find(step.in_place);
    const bool overwrites =
        source != nullptr && step.view == View::kNo && values_[*source].last_use == index &&
        holders[values_[*source].owner] == 1 && spec(*source) == spec(step.outputs[0].value) &&
        std::ranges::count(step.inputs, *source, &Values::Entry::value) == 1;
    const bool packs = std::ranges::any_of(
        step.inputs, [&](const auto& input) { return step.module->FindPort(input.name)->weight; });
    peak = std::max(peak, live - (overwrites ? spec(*source).bytes() : 0) +
                              absl::uint128(step.scratch_bytes_per_thread) * threads +
                              step.scratch_bytes + (packs ? step.prepared_bytes : 0));
    for (const Values* values : {&step.inputs, &step.outputs}) {
      for (const auto& entry : *values) {
        const Slot& slot = values_[entry.value];
        const bool first = &entry == std::ranges::find(*values, entry.value, &Values::Entry::value);
        if (first && slot.last_use == index && --holders[slot.owner] == 0) {
          live -= slot.spec.bytes();
        }
      }
    }
  }
  absl::uint128 outputs = 0;
  for (const auto& output : outputs_) outputs += spec(output.value).bytes();
  return {Saturate(outputs), Saturate(peak)};
}

absl::Status Plan::RunStep(size_t index, std::vector<Tensor>& tensors, Context& context) const {
  const Step& step = steps_[index];
  NamedTensors reads;
  bool as_planned = true;
  for (const auto& [name, value] : step.inputs) {
    reads.Add(name, tensors[value]);
    as_planned = as_planned && tensors[value].shape() == spec(value).shape;
  }
  for (const auto& input : step.inputs) {
    if (values_[input.value].last_use == index) tensors[input.value] = {};
  }
  Outline actual;
  if (!as_planned) {
    NamedSpecs specs;
    for (const auto& [name, tensor] : reads) specs.Add(name, tensor.spec());
    ABSL_ASSIGN_OR_RETURN(actual, step.module->Infer(specs, limits_));
  }
  const auto output = [&](size_t i) -> const TensorSpec& {
    return as_planned ? spec(step.outputs[i].value) : actual.outputs[i].value;
  };

  NamedTensors writes;
  if (step.view != View::kNo && output(0).bytes() == reads.at("x").spec().bytes()) {
    writes.Add(step.outputs[0].name, Tensor(output(0), reads.at("x").buffer()));
  } else {
    // A later step, a view, another port or the caller would each hold the buffer too.
    const Tensor* source = reads.Find(as_planned ? step.in_place : actual.in_place);
    const bool overwrites =
        source != nullptr && source->buffer().use_count() == 1 && source->spec() == output(0);
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      writes.Add(step.outputs[i].name,
                 i == 0 && overwrites ? *source : context.buffers.Allocate(output(i)));
    }
    const Reinforcement reinforcement(context, step.scratch_bytes_per_thread);
    ABSL_RETURN_IF_ERROR(step.module->Run(reads, writes, context));
  }
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    const Value value = step.outputs[i].value;
    if (values_[value].last_use != index) tensors[value] = std::move(writes[i].value);
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Plan::RunSteps(std::vector<Tensor>& tensors, Context& context) const {
  tensors.resize(values_.size());
  Profile::Run timing(profile_);
  bool skipped = false;
  for (size_t index = 0; index < steps_.size(); ++index) {
    if (index > 0) {
      ABSL_RETURN_IF_ERROR(context.proceed());
    }
    const Step& step = steps_[index];
    ABSL_RETURN_IF_ERROR(Labelled(step.label, RunStep(index, tensors, context)));
    if (step.skips_padding) {
      const Value rows = step.outputs.at("rows");
      skipped = skipped || tensors[rows].shape() != spec(rows).shape;
    }
    if (skipped && context.padding_counts) return false;
    timing.EndStep();
  }
  timing.Succeed();
  return true;
}

absl::StatusOr<NamedTensors> Plan::Run(std::vector<Tensor> inputs, Context& context) const {
  std::vector<Tensor> tensors = std::move(inputs);
  const size_t warnings = context.warnings.size();
  context.padding_counts = false;
  ABSL_ASSIGN_OR_RETURN(const bool finished, RunSteps(tensors, context));
  if (!finished) {
    tensors.resize(input_count_);
    context.warnings.resize(warnings);
    ABSL_RETURN_IF_ERROR(RunSteps(tensors, context).status());
  }
  NamedTensors outputs;
  for (const auto& [name, value] : outputs_) outputs.Add(name, tensors[value]);
  return outputs;
}

}  // namespace kiln
