// Tokenizes the texts of several jobs, and runs them in shared batches.

#pragma once

#include <span>

#include "absl/status/status.h"
#include "core/engine/job.h"
#include "core/resources/limits.h"

namespace kiln {

// An Engine::TaskWork::Run for jobs that have TextTasks.
absl::Status RunTexts(std::span<Job* const> jobs, const Limits& limits, Context& context);

}  // namespace kiln
