// The part of Engine that runs the jobs of tasks.

#include <algorithm>
#include <new>
#include <optional>
#include <utility>
#include <vector>

#include "absl/hash/hash.h"
#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "core/engine/engine.h"
#include "core/engine/supervisor.h"

namespace kiln {
namespace {

double SecondsPerToken(const Job& job) {
  return job.graph == nullptr ? 0 : job.graph->pace().seconds_per_token.load();
}

}  // namespace

void Engine::Submit(Job& job, const absl::StatusOr<TaskWork>& work,
                    absl::AnyInvocable<void() &&> done) {
  job.done = std::move(done);
  job.response.status =
      work.ok() ? job.ticket.Reserve({QueueOf(job), work->held_bytes, work->scratch_bytes})
                : work.status();
  if (!job.response.status.ok()) return Finish(job);
  job.graph = work->graph;
  job.elements = work->tokens;
  job.run_bytes = work->scratch_bytes;
  job.fingerprint = absl::HashOf(job.response.model->serial, job.graph, work->kind);
  job.submitted = Clock::now();
  scheduler_.Submit(
      QueueOf(job),
      [this, &job, run = work->run](Running& running) {
        RunTasks(WithOtherTasks(job, running), run, running);
      },
      absl::ToChronoNanoseconds(absl::Seconds(SecondsPerToken(job) * job.elements)), &job);
}

std::vector<Job*> Engine::WithOtherTasks(Job& first, Running& running) {
  const absl::Time now = absl::Now();
  const double pace = SecondsPerToken(first);
  int count = 1;
  int64_t tokens = first.elements;
  absl::Time deadline = first.deadline;
  const auto joins = [&](const Job& job) {
    if (job.task == nullptr || job.fingerprint != first.fingerprint || job.elements == 0 ||
        job.response.model != first.response.model || job.graph != first.graph) {
      return false;
    }
    const absl::Duration expected = absl::Seconds(pace * (tokens + job.elements));
    if (count >= limits_.batch_size || tokens + job.elements > limits_.batch_tokens ||
        expected > limits_.batch_time || now + 2 * expected > std::min(deadline, job.deadline)) {
      return false;
    }
    ++count;
    tokens += job.elements;
    deadline = std::min(deadline, job.deadline);
    return true;
  };
  std::vector<Job*> jobs = scheduler_.Withdraw(running, joins);
  jobs.insert(jobs.begin(), &first);
  return jobs;
}

void Engine::RunTasks(std::vector<Job*> jobs, TaskWork::Run* run, Running& running) {
  DropUnwanted(jobs);
  if (jobs.empty()) return;
  size_t bytes = 0;
  int64_t tokens = 0;
  for (const Job* job : jobs) {
    bytes += job->run_bytes;
    tokens += job->elements;
  }
  make_room_(bytes);

  std::optional<Supervisor> supervisor(std::in_place, running, limits_.run_time, team_bytes());
  Context context{caches_.buffers, caches_.primitives, threads_per_request_, {}, [&] {
                    return ProceedTogether(jobs, *supervisor);
                  }};
  absl::Status status;
  try {
    status = run(jobs, limits_, context);
  } catch (const std::bad_alloc&) {
    status = absl::ResourceExhaustedError("out of memory");
  }
  const auto time = supervisor->time();
  const std::chrono::duration<double> time_alone = supervisor->time_alone();
  // Its borrowed workers need not wait while the replies are sent.
  supervisor.reset();
  Response* first = nullptr;
  for (Job* job : jobs) {
    Response& response = job->response;
    NoteTimes(*job, time);
    response.status.Update(CheckWanted(*job));
    response.status.Update(status);
    if (!response.status.ok()) continue;
    if (first == nullptr) first = &response;
    ++first->batch_size;
  }
  const CompiledGraph* graph = jobs.front()->graph;
  if (graph != nullptr && first != nullptr && first->batch_size == jobs.size() && tokens > 0) {
    graph->pace().seconds_per_token = time_alone.count() / tokens;
  }
  for (Job* job : jobs) Finish(*job);
}

}  // namespace kiln
