// A manifest that has been checked against its record, with its weights packed.

#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/model/plan.h"
#include "core/record/record.h"
#include "kiln/v1/manifest.pb.h"

namespace kiln {

// What loading a model may use.
struct LoadOptions {
  OpLimits op_limits;
  // Its `bytes` bound the whole model: the record, and the weights packed from it.
  RecordLimits record_limits;
};

// Immutable, and so thread-safe. It keeps no part of the record.
class Graph {
 public:
  // `record` is null if the manifest names none. Warnings are added to `context`.
  static absl::StatusOr<std::unique_ptr<const Graph>> Build(v1::Manifest manifest,
                                                            const Record* record,
                                                            const LoadOptions& options,
                                                            Context& context);

  const v1::Manifest& manifest() const { return manifest_; }
  // With kUnknownSize where a size depends on the request.
  const NamedSpecs& inputs() const { return inputs_; }
  const NamedSpecs& outputs() const { return output_specs_; }
  // An estimate of the memory that it holds.
  size_t bytes() const { return bytes_; }

  // The plan for a request with these inputs, which it takes in the order given.
  absl::StatusOr<Plan> MakePlan(const NamedSpecs& inputs, std::span<const std::string> wanted,
                                const OpLimits& limits) const;

  // Runs on zeros, so that the first requests find their kernels compiled. It fails only if the
  // graph cannot run at all.
  absl::Status Warm(const OpLimits& limits, Context& context) const;

 private:
  struct Node {
    std::string label;
    std::unique_ptr<Module> module;
    // Numbered as in a plan whose inputs come in the manifest's order.
    Plan::Values inputs;
  };
  class Builder;

  explicit Graph(v1::Manifest manifest) : manifest_(std::move(manifest)) {}

  const v1::Manifest manifest_;
  NamedSpecs inputs_;
  std::vector<Node> nodes_;
  Plan::Values outputs_;
  NamedSpecs output_specs_;
  size_t bytes_ = 0;
};

}  // namespace kiln
