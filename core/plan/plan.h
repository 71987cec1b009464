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

// Once its outputs are set, any number of threads may run it. It borrows its modules and every name
// that it is given, except those in `wanted`.
//
// A step's output may be smaller than its Outline says, as with the step that finds a mask's
// tokens. The steps that read such a value are inferred again during the run, so the plan's specs
// are upper bounds.
//
// If a run has skipped padding and an attention op then sets Context::padding_counts, the run
// restarts without skipping. A plan that can skip padding therefore keeps its inputs until the end.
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
  // Reserves space for `steps` steps. Each successful run is added to `profile`, unless that is
  // null.
  Plan(size_t steps, Profile* profile);

  // Only before the first step.
  Value AddInput(TensorSpec spec);

  // Returns the step's outputs. A non-empty `label` is prefixed to the step's error messages.
  absl::StatusOr<Values> AddStep(std::string_view label, const Module& module, const Values& inputs,
                                 const OpLimits& limits);

  // Makes the values of `offered` that are named in `wanted` the plan's outputs, or all of
  // `offered` if `wanted` is empty.
  absl::Status SetOutputs(const Values& offered, std::span<const std::string> wanted);

  const TensorSpec& spec(Value value) const { return values_[value].spec; }
  NamedSpecs OutputSpecs() const;
  // The bytes that the last added step's module holds once its weights are packed.
  size_t prepared_bytes() const { return steps_.back().prepared_bytes; }
  // Whether the latest step never copies, since its output is its input in another shape.
  bool is_view() const { return steps_.back().view == View::kAlways; }

  // About how much memory the plan itself takes.
  size_t bytes() const {
    return sizeof(Plan) + values_.capacity() * sizeof(Slot) + steps_.capacity() * sizeof(Step);
  }

  // For a plan whose sizes are all known.
  Footprint Measure(int threads) const;

  // May overwrite any input whose buffer has no other owner. Outputs may share a buffer with each
  // other, or with an input. Calls `context.proceed` between steps. Afterwards,
  // `context.padding_counts` reflects this run only.
  absl::StatusOr<NamedTensors> Run(std::vector<Tensor> inputs, Context& context) const;

 private:
  static constexpr size_t kNever = std::numeric_limits<size_t>::max();

  struct Slot {
    TensorSpec spec;
    // The value that owns this value's buffer: the value itself, unless it is a view.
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
  // Returns false if the run stopped because skipped padding turned out to affect the result. The
  // second attempt skips no padding, so it never returns false.
  absl::StatusOr<bool> RunSteps(std::vector<Tensor>& tensors, Context& context) const;

  std::vector<Slot> values_;
  size_t input_count_ = 0;
  std::vector<Step> steps_;
  Values outputs_;
  OpLimits limits_;
  Profile* profile_ = nullptr;
};

}  // namespace kiln
