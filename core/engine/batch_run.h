// Runs several requests to one graph as a single one.

#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/engine/job.h"

namespace kiln {

// The most memory that running a plan as a batch takes, besides the requests.
size_t BatchBytes(const Plan::Footprint& footprint);

// Each job's outputs, in memory of its own. `jobs` is a subset of those that one BatchBuilder
// accepted. The jobs keep their inputs, so that they can run again after a failure. Any one job may
// cause a failure, and so may their having reserved too little memory in total. Throws
// std::bad_alloc.
//
// If their lengths differ, the outputs are right only if `context.padding_counts` is left unset.
absl::StatusOr<std::vector<NamedTensors>> RunAsOne(std::span<Job* const> jobs,
                                                   const OpLimits& limits, Context& context);

}  // namespace kiln
