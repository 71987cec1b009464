#include "core/tasks/runner.h"

#include <utility>

#include "absl/status/status_macros.h"

namespace kiln {
namespace {

absl::Status BeginTask(const Repository& repository, const Limits& limits, Job& job, Task& task) {
  const Task::Target target = task.target();
  job.request.id = target.id;
  job.request.model = target.model;
  job.request.version = target.version;
  ABSL_ASSIGN_OR_RETURN(job.response.model,
                        ChooseModel(repository, target.model, target.version, target.ability));
  job.request.model = job.response.model->name;
  return task.Begin(*job.response.model, limits);
}

void SubmitNextWork(Engine& engine, Job& job, Task& task, size_t received_bytes,
                    absl::AnyInvocable<void() &&> done) {
  absl::StatusOr<Engine::TaskWork> work = task.PlanWork(engine, job);
  if (work.ok()) work->held_bytes += received_bytes;
  engine.Submit(job, work,
                [&engine, &job, &task, received_bytes, done = std::move(done)]() mutable {
                  if (!job.response.status.ok() || task.ended()) return std::move(done)();
                  job.response.batch_size = 0;
                  SubmitNextWork(engine, job, task, received_bytes, std::move(done));
                });
}

}  // namespace

void SubmitTask(Engine& engine, const Repository& repository, Job& job, Task& task,
                size_t received_bytes, absl::AnyInvocable<void() &&> done) {
  const absl::Status status = BeginTask(repository, engine.limits(), job, task);
  if (!status.ok()) return engine.Submit(job, status, std::move(done));
  SubmitNextWork(engine, job, task, received_bytes, std::move(done));
}

}  // namespace kiln
