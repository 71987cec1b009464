// A graph's nodes as modules, from which each request's plan is made.

#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/graph.h"
#include "core/model/packed_weights.h"
#include "core/plan/plan.h"

namespace kiln {

// Immutable once it is made, and so thread-safe. It borrows only the manifest's names.
class Steps {
 public:
  struct Step {
    std::string label;
    std::vector<std::string> notes;
    std::shared_ptr<const Module> module;
    // Numbered as in a plan whose inputs come in the manifest's order.
    Plan::Values inputs;
  };

  // Steps without weights. Their plans validate a request, but must never run.
  static absl::StatusOr<Steps> Outline(const Graph& graph);

  // Steps whose modules come from `weights`.
  static absl::StatusOr<Steps> Compile(const Graph& graph, const OpLimits& limits,
                                       PackedWeights& weights, Context& context);

  const std::vector<Step>& steps() const { return steps_; }

  // `positions` is as MatchInputs() gives it for `inputs`.
  absl::StatusOr<Plan> MakePlan(const NamedSpecs& inputs, std::span<const int> positions,
                                std::span<const std::string> wanted, const OpLimits& limits,
                                Profile* profile) const;

 private:
  std::vector<Step> steps_;
  Plan::Values outputs_;
};

}  // namespace kiln
