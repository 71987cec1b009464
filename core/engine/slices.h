// Runs a large request a few rows at a time, so that its scratch memory does not grow with its
// rows.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "core/engine/job.h"

namespace kiln {

// The memory that a slice aims at, if all requests together may take `room`.
size_t SliceBytes(size_t room);

struct Slicing {
  int64_t slices;
  // The most memory that one slice takes.
  size_t peak;
};

// Nothing if the job should run whole, since it is small or its graph cannot be batched. The job
// has its plan, and `footprint` is the memory that the plan needs.
std::optional<Slicing> SlicingOf(const Job& job, const Plan::Footprint& footprint, size_t aim,
                                 const OpLimits& limits, int threads);

// The outputs of a job whose `slices` is set. Throws std::bad_alloc.
absl::StatusOr<NamedTensors> RunInSlices(const Job& job, const OpLimits& limits, Context& context);

}  // namespace kiln
