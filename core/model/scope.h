// What the names in a manifest refer to.

#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/model/plan.h"
#include "kiln/v1/manifest.pb.h"

namespace kiln {

// The inputs and the nodes so far. Not thread-safe; it borrows the names that it is given.
class Scope {
 public:
  absl::Status AddInput(std::string_view name, Plan::Value value);
  // `name` may be empty.
  absl::Status AddNode(std::string_view name, Plan::Values outputs);

  // The value of "INPUT", "NODE" or "NODE:OUTPUT".
  absl::StatusOr<Plan::Value> Find(std::string_view reference) const;

  // The first output of the latest node, or the first input while there is no node.
  Plan::Value Previous() const;

  // What each of `module`'s ports reads: what `node` wires; or else, for the first port,
  // Previous(); or else, for a port X_min or X_max, the range that comes with the value of X.
  absl::StatusOr<Plan::Values> Wire(const v1::Manifest::Node& node, const Module& module) const;

 private:
  absl::Status AddName(std::string_view name, const Plan::Values& values);

  // The input, or the output of the same node, whose name is that of `value` and then `suffix`.
  std::optional<Plan::Value> Companion(Plan::Value value, std::string_view suffix) const;

  struct Origin {
    // An index into `groups_`.
    size_t group;
    std::string_view name;
  };

  // The model's inputs, then each node's outputs.
  std::vector<Plan::Values> groups_{1};
  // By value.
  std::vector<Origin> origins_;
  absl::flat_hash_map<std::string_view, Plan::Values> names_;
};

}  // namespace kiln
