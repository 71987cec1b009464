// Turns the inputs that a caller may send into those that a graph takes.

#pragma once

#include <cstddef>

#include "absl/status/status.h"
#include "core/engine/job.h"

namespace kiln {

// Drops the inputs that the manifest ignores, chooses the job's signature, widens INT32 where that
// declares INT64, and adds each missing input that has a fallback. It does nothing unless the job
// runs a graph, and leaves an input that is wrong for the later checks to refuse. Fails only if no
// signature fits the request's names, or if the job's ticket cannot reserve the memory in `queue`.
absl::Status CompleteInputs(Job& job, size_t queue);

}  // namespace kiln
