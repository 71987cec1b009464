// Runs tasks on the engine.

#pragma once

#include <cstddef>

#include "absl/functional/any_invocable.h"
#include "core/engine/engine.h"
#include "core/repository/repository.h"
#include "core/tasks/task.h"

namespace kiln {

// Like Engine::Submit(), for a job that `task` describes, and whose request took `received_bytes`.
// The task must outlive the call of `done`. The reply is `job.response.encoded`.
void SubmitTask(Engine& engine, const Repository& repository, Job& job, Task& task,
                size_t received_bytes, absl::AnyInvocable<void() &&> done);

}  // namespace kiln
