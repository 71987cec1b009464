#include "core/model/plan.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/numeric/int128.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/tensor/text.h"

namespace kiln {
namespace {

absl::Status Labelled(std::string_view label, const absl::Status& status) {
  return label.empty() ? status : About(label, status);
}

size_t Saturate(absl::uint128 bytes) {
  return static_cast<size_t>(std::min<absl::uint128>(bytes, std::numeric_limits<int64_t>::max()));
}

}  // namespace

Plan::Value Plan::AddInput(TensorSpec spec) {
  values_.push_back({std::move(spec)});
  return input_count_++;
}

absl::StatusOr<Plan::Values> Plan::AddStep(std::string_view label, const Module& module,
                                           const Values& inputs, const OpLimits& limits) {
  NamedSpecs specs;
  for (const auto& [name, value] : inputs) {
    specs.Add(name, values_[value].spec);
    values_[value].last_use = steps_.size();
  }
  absl::StatusOr<Outline> outline = module.Infer(specs, limits);
  if (!outline.ok()) return Labelled(label, outline.status());
  Values outputs;
  for (const auto& [name, spec] : outline->outputs) {
    // The next step may rely on sizes that do not overflow.
    TensorSpec known = spec;
    std::ranges::replace(known.shape, kUnknownSize, 1);
    if (const auto bytes = known.CheckedBytes(); !bytes.ok()) {
      return Labelled(label, About(absl::StrCat(module.name(), ": ", name), bytes.status()));
    }
    outputs.Add(name, values_.size());
    values_.push_back({spec, steps_.size()});
  }
  steps_.push_back({label, &module, inputs, outputs, *std::move(outline)});
  return outputs;
}

absl::Status Plan::SetOutputs(const Values& offered, std::span<const std::string> wanted) {
  if (wanted.empty()) outputs_ = offered;
  for (const std::string& name : wanted) {
    if (outputs_.contains(name)) {
      return absl::InvalidArgumentError(absl::StrCat("output ", Quoted(name), " is wanted twice"));
    }
    if (!offered.contains(name)) {
      return absl::InvalidArgumentError(absl::StrCat("there is no output ", Quoted(name),
                                                     "; there are ", ListNames(offered.names())));
    }
    outputs_.Add(name, offered.at(name));
  }
  for (const auto& output : outputs_) values_[output.value].last_use = steps_.size();
  return absl::OkStatus();
}

const Plan::Value* Plan::Overwritten(size_t index) const {
  const Step& step = steps_[index];
  const Value* value = step.inputs.Find(step.outline.in_place);
  const bool free = value != nullptr && values_[*value].last_use == index &&
                    spec(*value) == spec(step.outputs[0].value) &&
                    std::ranges::count(step.inputs, *value, &Values::Entry::value) == 1;
  return free ? value : nullptr;
}

void Plan::ForEachSpent(size_t index, absl::FunctionRef<void(Value)> release) const {
  for (const Values* values : {&steps_[index].inputs, &steps_[index].outputs}) {
    for (const auto& entry : *values) {
      const bool first = &entry == std::ranges::find(*values, entry.value, &Values::Entry::value);
      if (first && values_[entry.value].last_use == index) release(entry.value);
    }
  }
}

Plan::Footprint Plan::Measure(int threads) const {
  absl::uint128 live = 0;
  for (size_t value = 0; value < input_count_; ++value) live += spec(value).bytes();
  absl::uint128 peak = live;
  for (size_t index = 0; index < steps_.size(); ++index) {
    const Step& step = steps_[index];
    for (const auto& output : step.outputs) live += spec(output.value).bytes();
    const Value* overwritten = Overwritten(index);
    const bool packs = std::ranges::any_of(
        step.inputs, [&](const auto& input) { return step.module->FindPort(input.name)->weight; });
    peak =
        std::max(peak, live - (overwritten == nullptr ? 0 : spec(*overwritten).bytes()) +
                           absl::uint128(step.outline.scratch_bytes_per_thread) * threads +
                           step.outline.scratch_bytes + (packs ? step.outline.prepared_bytes : 0));
    ForEachSpent(index, [&](Value value) { live -= spec(value).bytes(); });
  }
  absl::uint128 outputs = 0;
  for (const auto& output : outputs_) outputs += spec(output.value).bytes();
  return {Saturate(outputs), Saturate(peak)};
}

absl::StatusOr<NamedTensors> Plan::Run(std::vector<Tensor> inputs, Context& context) const {
  std::vector<Tensor> tensors = std::move(inputs);
  tensors.resize(values_.size());
  for (size_t index = 0; index < steps_.size(); ++index) {
    if (index > 0) {
      ABSL_RETURN_IF_ERROR(context.proceed());
    }
    const Step& step = steps_[index];
    NamedTensors reads;
    NamedTensors writes;
    for (const auto& [name, value] : step.inputs) reads.Add(name, tensors[value]);
    const Value* overwritten = Overwritten(index);
    for (const auto& [name, value] : step.outputs) {
      tensors[value] = writes.empty() && overwritten != nullptr
                           ? tensors[*overwritten]
                           : context.buffers.Allocate(spec(value));
      writes.Add(name, tensors[value]);
    }
    if (const absl::Status status = step.module->Run(reads, writes, context); !status.ok()) {
      return Labelled(step.label, status);
    }
    ForEachSpent(index, [&](Value value) { tensors[value] = {}; });
  }
  NamedTensors outputs;
  for (const auto& [name, value] : outputs_) outputs.Add(name, tensors[value]);
  return outputs;
}

}  // namespace kiln
