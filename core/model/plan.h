// The steps of one request, with the spec of every value worked out before anything is allocated.

#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/ops/module.h"

namespace kiln {

// Not thread-safe. It borrows its modules and every name that it is given.
class Plan {
 public:
  // Values are numbered in the order in which they are added: the inputs, then each step's outputs.
  using Value = int;
  using Values = Named<Value>;

  struct Footprint {
    size_t outputs = 0;
    // The most that values, scratch and weights packed for this request take at one time.
    size_t peak = 0;
  };

  // Only before the first step.
  Value AddInput(TensorSpec spec);

  // Returns the step's outputs. `label`, if there is one, goes before its errors.
  absl::StatusOr<Values> AddStep(std::string_view label, const Module& module, const Values& inputs,
                                 const OpLimits& limits);

  // Chooses the `wanted` ones of `offered` as the outputs, or all of them if none is named.
  absl::Status SetOutputs(const Values& offered, std::span<const std::string> wanted);

  const TensorSpec& spec(Value value) const { return values_[value].spec; }
  // What the latest step's module holds once its weights are packed.
  size_t prepared_bytes() const { return steps_.back().outline.prepared_bytes; }

  // For a plan whose sizes are all known.
  Footprint Measure(int threads) const;

  // Takes over `inputs`, and may overwrite them. Asks `context.proceed` between steps.
  absl::StatusOr<NamedTensors> Run(std::vector<Tensor> inputs, Context& context) const;

 private:
  struct Slot {
    TensorSpec spec;
    // The index of the last step that needs it; past every step for an output.
    size_t last_use = 0;
  };

  struct Step {
    std::string_view label;
    const Module* module;
    Values inputs;
    Values outputs;
    Outline outline;
  };

  // The input whose buffer the step's first output takes over, if any.
  const Value* Overwritten(size_t index) const;
  // Calls `release` once with each value that no step after this one needs.
  void ForEachSpent(size_t index, absl::FunctionRef<void(Value)> release) const;

  std::vector<Slot> values_;
  size_t input_count_ = 0;
  std::vector<Step> steps_;
  Values outputs_;
};

}  // namespace kiln
