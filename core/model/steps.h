// A graph's nodes as modules, from which each request's plan is made.

#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/graph.h"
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

  // The weights may take `limit` bytes, less the `held` bytes that are already in use.
  struct Budget {
    size_t limit;
    size_t held;
  };

  // Steps without weights. Their plans validate a request, but must never run.
  static absl::StatusOr<Steps> Outline(const Graph& graph);

  // Nodes that have the same op and the same weights share one module.
  static absl::StatusOr<Steps> Compile(const Graph& graph, const OpLimits& limits, Budget budget,
                                       Context& context);

  const std::vector<Step>& steps() const { return steps_; }
  // An estimate of the memory that its weights take.
  size_t bytes() const { return bytes_; }

  // `positions` is as MatchInputs() gives it for `inputs`.
  absl::StatusOr<Plan> MakePlan(const NamedSpecs& inputs, std::span<const int> positions,
                                std::span<const std::string> wanted, const OpLimits& limits,
                                Profile* profile) const;

 private:
  absl::Status Charge(size_t bytes, Budget budget) const;
  absl::StatusOr<std::shared_ptr<const Module>> Load(const Node& node, size_t prepared_bytes,
                                                     Budget budget, Context& context);

  std::vector<Step> steps_;
  Plan::Values outputs_;
  size_t bytes_ = 0;
};

}  // namespace kiln
