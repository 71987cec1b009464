// What the names in a manifest refer to.

#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/graph/graph.h"
#include "kiln/v1/manifest.pb.h"

namespace kiln {

// Resolves the names of a manifest's inputs and nodes. Not thread-safe; it borrows the manifest. In
// every method, `node` is an index into the manifest's nodes, and `ports` are the ports of that
// node's op.
class Scope {
 public:
  explicit Scope(const v1::Manifest& manifest)
      : manifest_(manifest), groups_(manifest.node_size() + 1) {}

  absl::Status AddInput(std::string_view name, int value);
  // Makes the node's name known, if it has one.
  absl::Status Declare(int node);

  // The nodes that `node` reads. Call this after every node has been declared.
  absl::StatusOr<std::vector<int>> Sources(int node, const Ports& ports) const;

  // The value that each port reads. Call this after the node's sources have been defined. A port
  // reads what the node's `inputs` name for it. Failing that, the first port reads the preceding
  // node or else the first input, and a port X_min or X_max reads the range that accompanies the
  // value at port X.
  absl::StatusOr<Wires> Wire(int node, const Ports& ports) const;

  void Define(int node, Wires outputs);

  // The value of "INPUT", "NODE" or "NODE:OUTPUT". The node must be defined.
  absl::StatusOr<int> Find(std::string_view reference) const;

  // The first output of the node that is written last.
  int Last() const { return groups_.back()[0].value; }

 private:
  struct Origin {
    // An index into `groups_`.
    size_t group;
    std::string_view name;
  };

  absl::Status AddName(std::string_view name, size_t group);
  absl::StatusOr<size_t> FindGroup(std::string_view name) const;

  // The value whose name is the name of `value` plus `suffix`, among the model's inputs or the
  // outputs of the same node.
  std::optional<int> Companion(int value, std::string_view suffix) const;

  const v1::Manifest& manifest_;
  // The model's inputs, then each node's outputs.
  std::vector<Wires> groups_;
  absl::flat_hash_map<int, Origin> origins_;
  absl::flat_hash_map<std::string_view, size_t> names_;
};

}  // namespace kiln
