// Runs several requests to one graph as a single one.

#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/engine/job.h"

namespace kiln {

// The input of this name, which a job that has been planned is known to have.
const Request::Input& InputOf(const Job& job, std::string_view name);

// The most memory that running a plan as a batch takes, besides the requests.
size_t BatchBytes(const Plan::Footprint& footprint);

// Each job's outputs, in memory of its own. `jobs` are some of those that a BatchBuilder has
// accepted. They keep their inputs, so that they can run again after a failure, which may be due to
// any one of them or to their having reserved too little memory between them. Throws
// std::bad_alloc.
//
// If their lengths differ, the outputs are right only if `context.padding_counts` is left unset.
absl::StatusOr<std::vector<NamedTensors>> RunAsOne(std::span<Job* const> jobs,
                                                   const OpLimits& limits, Context& context);

}  // namespace kiln
