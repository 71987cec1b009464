// One signature of a manifest's Graph, rewritten by the passes and compiled, with its weights
// packed. It makes a Plan for each request.

#pragma once

#include <atomic>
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
#include "core/plan/plan.h"

namespace kiln {

namespace v1 {
class DescribeResponse;
}
class PackedWeights;

// Thread-safe. It keeps no part of the record.
class CompiledGraph {
 public:
  // What the signatures of one manifest have in common.
  struct Shared {
    v1::Manifest manifest;
    size_t bytes = 0;
  };

  // How long its latest run took. Each is 0 at first.
  struct Pace {
    // For each element of a request's inputs.
    std::atomic<double> seconds_per_element = 0;
    // For each token that a task was expected to have.
    std::atomic<double> seconds_per_token = 0;
  };

  // `graph` is the shared manifest's, or a part of it. The passes rewrite it. Warnings are added to
  // `context`.
  static absl::StatusOr<std::unique_ptr<const CompiledGraph>> Build(
      std::shared_ptr<const Shared> shared, Graph& graph, const LoadOptions& options,
      PackedWeights& weights, Context& context);
  ~CompiledGraph();

  // The whole manifest, which may have more inputs and outputs than this signature.
  const v1::Manifest& manifest() const;
  // A manifest that has only this signature's inputs and outputs.
  const v1::Manifest& declared() const;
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
  // An estimate of the memory that it holds, together with the other signatures.
  size_t bytes() const;
  Pace& pace() const;

  // The plan for a request with these inputs. The plan takes them in the same order.
  absl::StatusOr<Plan> MakePlan(const NamedSpecs& inputs, std::span<const std::string> wanted,
                                const OpLimits& limits) const;

  // Resets the count of timed runs. The times so far are still reported until the next run.
  void RestartProfile() const;

  // Fills in `steps` and `timed_runs`.
  void DescribeSteps(v1::DescribeResponse& response) const;

 private:
  struct Parts;

  explicit CompiledGraph(std::shared_ptr<const Shared> shared);

  const std::unique_ptr<Parts> parts_;
};

}  // namespace kiln
