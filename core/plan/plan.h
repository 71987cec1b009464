// The steps of one request, with the memory of every value bounded before anything is allocated.

#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/ops/module.h"

namespace kiln {

class Profile;

// Not thread-safe. It borrows its modules and every name that it is given.
//
// A step may give less than it outlined, as the one that finds a mask's tokens does. The steps that
// read such a value are then inferred again as the plan runs, so its specs are the worst case.
//
// A plan that has skipped padding starts again, and skips none, if an attention finds that the
// padding would have had weight. So such a plan keeps its inputs to the end.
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

  Plan() = default;
  // With room for so many steps. Each run that succeeds is added to `profile`, unless that is null.
  Plan(size_t steps, Profile* profile);

  // Only before the first step.
  Value AddInput(TensorSpec spec);

  // Returns the step's outputs. `label`, if there is one, goes before its errors.
  absl::StatusOr<Values> AddStep(std::string_view label, const Module& module, const Values& inputs,
                                 const OpLimits& limits);

  // Chooses the `wanted` ones of `offered` as the outputs, or all of them if none is named.
  absl::Status SetOutputs(const Values& offered, std::span<const std::string> wanted);

  const TensorSpec& spec(Value value) const { return values_[value].spec; }
  NamedSpecs OutputSpecs() const;
  // What the latest step's module holds once its weights are packed.
  size_t prepared_bytes() const { return steps_.back().prepared_bytes; }
  // Whether the latest step never copies, since its output is its input in another shape.
  bool is_view() const { return steps_.back().view == View::kAlways; }

  // For a plan whose sizes are all known.
  Footprint Measure(int threads) const;

  // May overwrite those of `inputs` whose buffers nobody else holds. Outputs may share a buffer
  // with each other, or with an input. Asks `context.proceed` between steps, and leaves in
  // `context.padding_counts` what this run found.
  absl::StatusOr<NamedTensors> Run(std::vector<Tensor> inputs, Context& context) const;

 private:
  static constexpr size_t kNever = std::numeric_limits<size_t>::max();

  struct Slot {
    TensorSpec spec;
    // The value in whose buffer it lies: itself, unless it is a view.
    Value owner;
    // The index of the last step that needs it.
    size_t last_use = kNever;
  };

  struct Step {
    std::string_view label;
    const Module* module;
    Values inputs;
    Values outputs;
    View view;
    bool skips_padding;
    // As in its Outline.
    std::string_view in_place;
    size_t scratch_bytes_per_thread;
    size_t scratch_bytes;
    size_t prepared_bytes;
  };

  absl::Status RunStep(size_t index, std::vector<Tensor>& tensors, Context& context) const;
  // False if it stopped because padding that it had skipped counts. It never does a second time.
  absl::StatusOr<bool> RunSteps(std::vector<Tensor>& tensors, Context& context) const;

  std::vector<Slot> values_;
  size_t input_count_ = 0;
  std::vector<Step> steps_;
  Values outputs_;
  OpLimits limits_;
  Profile* profile_ = nullptr;
};

}  // namespace kiln
