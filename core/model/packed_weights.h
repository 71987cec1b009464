// The modules of a model's nodes, as it loads. Each is packed once, for all the signatures.

#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/graph/graph.h"

namespace kiln {

// Not thread-safe. The modules outlive it.
class PackedWeights {
 public:
  // The weights may take `limit` bytes, less the `held` bytes that are already in use.
  PackedWeights(size_t limit, size_t held) : limit_(limit), held_(held) {}

  // Nodes that have the same op and the same weights get the same module. `prepared_bytes` is as in
  // the node's Outline.
  absl::StatusOr<std::shared_ptr<const Module>> ModuleOf(const Node& node, size_t prepared_bytes,
                                                         Context& context);

  // Counts memory against the limit that is not a module's, until it is released.
  void Hold(size_t bytes) { held_ += bytes; }
  void Release(size_t bytes) { held_ -= bytes; }

  // What is left of the limit.
  size_t room() const;
  // An estimate of the memory that the modules take.
  size_t bytes() const { return bytes_; }

 private:
  absl::Status Charge(size_t bytes) const;
  absl::StatusOr<std::shared_ptr<const Module>> Load(const Node& node, bool sent_weights,
                                                     size_t prepared_bytes, Context& context);

  const size_t limit_;
  size_t held_;
  size_t bytes_ = 0;
  absl::flat_hash_map<std::string, std::shared_ptr<const Module>> modules_;
};

}  // namespace kiln
