#include "core/engine/plan_cache.h"

#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"

namespace kiln {
namespace {

// Every list and name follows its length, so no two requests share a key.
std::string PlanKey(uint64_t serial, const CompiledGraph& graph, const NamedSpecs& inputs,
                    std::span<const std::string> wanted) {
  std::string key;
  key.reserve(128);
  const auto add_number = [&](uint64_t number) {
    key.append(reinterpret_cast<const char*>(&number), sizeof number);
  };
  const auto add_name = [&](std::string_view name) {
    add_number(name.size());
    key.append(name);
  };
  add_number(serial);
  add_number(reinterpret_cast<uintptr_t>(&graph));
  add_number(inputs.size());
  for (const auto& [name, spec] : inputs) {
    add_name(name);
    add_number(static_cast<uint64_t>(spec.dtype));
    add_number(spec.shape.size());
    for (const int64_t size : spec.shape) add_number(size);
  }
  for (const std::string& name : wanted) add_name(name);
  return key;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Plan>> PlanCache::Get(const ModelVersion& model,
                                                           const CompiledGraph& graph,
                                                           const NamedSpecs& inputs,
                                                           std::span<const std::string> wanted) {
  const std::string key = PlanKey(model.serial, graph, inputs, wanted);
  if (std::shared_ptr<const Plan> found = plans_.Find(key)) return found;
  ABSL_ASSIGN_OR_RETURN(Plan plan, graph.MakePlan(inputs, wanted, limits_));
  // The cache has two copies of a key.
  const size_t bytes = plan.bytes() + 2 * key.size();
  return plans_.Insert(key, std::make_shared<const Plan>(std::move(plan)), bytes);
}

}  // namespace kiln
