// A manifest that has been checked against its record and planned, with its weights packed.

#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "core/model/batching.h"
#include "core/model/manifest.h"
#include "core/model/plan.h"
#include "core/record/record.h"

namespace kiln {

namespace v1 {
class DescribeResponse;
}

// What loading a model may use.
struct LoadOptions {
  OpLimits op_limits;
  // Its `bytes` bound the whole model: the record, and the weights packed from it.
  RecordLimits record_limits;
  // Whether the planner's passes rewrite the graph.
  bool passes = true;
  // Whether to refuse a manifest that can be read in two ways. Otherwise that is a warning, so that
  // a stored version goes on loading.
  bool strict = false;
};

// Thread-safe. It keeps no part of the record.
class Graph {
 public:
  // `record` is null if the manifest names none. Warnings are added to `context`.
  static absl::StatusOr<std::unique_ptr<const Graph>> Build(v1::Manifest manifest,
                                                            const Record* record,
                                                            const LoadOptions& options,
                                                            Context& context,
                                                            const ManifestLines& lines = {});
  ~Graph();

  const v1::Manifest& manifest() const;
  // With kUnknownSize where a size depends on the request.
  const NamedSpecs& inputs() const;
  const NamedSpecs& outputs() const;
  // Nothing if its requests must run apart.
  const std::optional<Batching>& batching() const;
  // The type in which it multiplies on this CPU.
  DType precision() const;
  // An estimate of the memory that it holds.
  size_t bytes() const;

  // The plan for a request with these inputs, which it takes in the order given.
  absl::StatusOr<Plan> MakePlan(const NamedSpecs& inputs, std::span<const std::string> wanted,
                                const OpLimits& limits) const;

  // Runs on zeros, so that the first requests find their kernels compiled. It fails only if the
  // graph cannot run at all.
  absl::Status Warm(const OpLimits& limits, Context& context) const;

  // Likewise on these inputs, which may be misaligned. Returns the outputs.
  absl::StatusOr<NamedTensors> WarmOn(const NamedTensors& inputs, const LoadOptions& options,
                                      Context& context) const;

  // Fills in `steps` and `timed_runs`.
  void DescribeSteps(v1::DescribeResponse& response) const;

 private:
  struct Parts;

  explicit Graph(v1::Manifest manifest);

  const std::unique_ptr<Parts> parts_;
};

}  // namespace kiln
