// The plans that recent requests to graphs have needed.

#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "core/ops/lru_cache.h"
#include "core/plan/plan.h"
#include "core/repository/model_version.h"

namespace kiln {

// Thread-safe. Planning a small model takes a third as long as running it.
class PlanCache {
 public:
  explicit PlanCache(const OpLimits& limits) : limits_(limits) {}

  // What MakePlan() gives for `graph`, a signature of `model`. The model must outlive any use of
  // the plan.
  absl::StatusOr<std::shared_ptr<const Plan>> Get(const ModelVersion& model,
                                                  const CompiledGraph& graph,
                                                  const NamedSpecs& inputs,
                                                  std::span<const std::string> wanted);

 private:
  static constexpr size_t kCapacityBytes = 1 << 20;

  const OpLimits limits_;
  // An unloaded version's plans are never found again, and so are the first to be evicted.
  LruCache<std::string, Plan> plans_{kCapacityBytes};
};

}  // namespace kiln
