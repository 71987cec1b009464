// A manifest's Graph, rewritten by the passes and compiled, with its weights packed. It makes a
// Plan for each request.

#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/batch_axes.h"
#include "core/graph/blame.h"
#include "core/graph/builder.h"
#include "core/graph/manifest.h"
#include "core/plan/plan.h"
#include "core/record/record.h"

namespace kiln {

namespace v1 {
class DescribeResponse;
}

// Thread-safe. It keeps no part of the record.
class CompiledGraph {
 public:
  // `record` is null if the manifest names none. Warnings are added to `context`.
  static absl::StatusOr<std::unique_ptr<const CompiledGraph>> Build(
      v1::Manifest manifest, const Record* record, const LoadOptions& options, Context& context,
      const ManifestLines& lines = {});
  ~CompiledGraph();

  // The same graph, with no `text` in its manifest.
  static std::unique_ptr<const CompiledGraph> WithoutText(
      std::unique_ptr<const CompiledGraph> graph);

  const v1::Manifest& manifest() const;
  // With kUnknownSize where a size depends on the request.
  const NamedSpecs& inputs() const;
  const NamedSpecs& outputs() const;
  // Nothing if its requests cannot be batched.
  const std::optional<Batching>& batching() const;
  // Only for a graph that can be batched.
  int BatchAxisOfOutput(std::string_view name) const;
  // The bounds that its tables put on its inputs.
  const std::vector<IndexLimit>& index_limits() const;
  // The type in which it multiplies on this CPU.
  DType precision() const;
  // An estimate of the memory that it holds.
  size_t bytes() const;

  // The plan for a request with these inputs. The plan takes them in the same order.
  absl::StatusOr<Plan> MakePlan(const NamedSpecs& inputs, std::span<const std::string> wanted,
                                const OpLimits& limits) const;

  // Resets the count of timed runs. The times so far are still reported until the next run.
  void RestartProfile() const;

  // Fills in `steps` and `timed_runs`.
  void DescribeSteps(v1::DescribeResponse& response) const;

 private:
  struct Parts;

  explicit CompiledGraph(v1::Manifest manifest);

  const std::unique_ptr<Parts> parts_;
};

}  // namespace kiln
