// Runs requests: look up, infer shapes, reserve memory, run on a worker.

#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "core/engine/admission.h"
#include "core/engine/job.h"
#include "core/engine/plan_cache.h"
#include "core/engine/run_times.h"
#include "core/engine/scheduler.h"
#include "core/repository/repository.h"
#include "core/resources/caches.h"
#include "core/resources/limits.h"

namespace kiln {

struct Threads {
  int total = 1;
  // If set, a worker is this many threads, and a request uses one worker. Otherwise a worker is one
  // thread, and a request also uses the workers that are idle.
  std::optional<int> per_request;
};

// Thread-safe. It must outlive its jobs, and the repository and caches must outlive it.
class Engine {
 public:
  // What a job that has a task needs. Its response has its model.
  struct TaskWork {
    // Fills in the responses of jobs that have one model, one `graph` and one `kind`. If it fails,
    // all do.
    using Run = absl::Status(std::span<Job* const> jobs, const Limits& limits, Context& context);

    Run* run;
    int kind = 0;
    // About how many tokens it puts through the model. With 0, it runs with no other job.
    int64_t tokens = 0;
    size_t held_bytes = 0;
    size_t scratch_bytes = 0;
    // The signature that it runs. Null if it runs none.
    const CompiledGraph* graph = nullptr;
  };

  Engine(const Repository& repository, Caches& caches, const Limits& limits, Threads threads);

  // Fills in the job's response and calls `done`, on this thread or on a worker. The job must hold
  // a ticket from admission().
  void Submit(Job& job, absl::AnyInvocable<void() &&> done);

  // Likewise, for a job that has a task. If `work` is an error, that is the job's answer.
  void Submit(Job& job, const absl::StatusOr<TaskWork>& work, absl::AnyInvocable<void() &&> done);

  // Runs `work`, which is not a Plan, as a task of the scheduler's `queue`, and waits for it. Adds
  // its queue and compute times to `response`, and rethrows its exceptions. Must not be called on a
  // worker.
  void RunOnWorker(size_t queue, Response& response, absl::FunctionRef<void(Context&)> work);

  // Like RunOnWorker(), for work that may be long. It gets a copy of `context`, with which it may
  // be paused, and is ended at --max-run-time.
  absl::Status RunSupervised(size_t queue, const Context& context,
                             absl::FunctionRef<absl::Status(Context&)> work);

  // Has `make_room` called before each request runs alone, with the memory that it is about to
  // fill. Only before the first job.
  void CallBeforeRuns(std::function<void(size_t)> make_room) { make_room_ = std::move(make_room); }

  // The threads that a request can count on.
  int threads_per_request() const { return threads_per_request_; }
  // The memory that all admitted requests may take, once the loads in progress have ended.
  size_t request_room() const { return admission_.budget().ForRequestsAtBest(); }
  Admission& admission() { return admission_; }
  const Limits& limits() const { return limits_; }
  Admission::Load admitted() const { return admission_.load(); }
  size_t queued() const { return scheduler_.queued(); }

 private:
  using Clock = std::chrono::steady_clock;

  // What is left to do for the jobs of a batch.
  enum class Outcome : uint8_t { kAnswered, kRunInHalves, kRunByLength, kRunSingly };

  using Running = Scheduler::Running;

  // Both return a hash that identifies the op or the graph, whatever its inputs.
  absl::StatusOr<size_t> PlanOp(Job& job, const NamedSpecs& inputs);
  absl::StatusOr<size_t> PlanGraph(Job& job, const NamedSpecs& inputs);
  absl::Status Prepare(Job& job);
  // Chooses whether the planned job runs whole, in slices or in a batch, and reserves its memory.
  absl::Status Reserve(Job& job);
  // For a Supervisor. Null if requests have a fixed number of threads.
  std::atomic<size_t>* team_bytes() { return borrows_ ? &team_bytes_ : nullptr; }
  // Zero if nothing like it has run.
  std::chrono::nanoseconds ExpectedTime(const Job& job) const;
  // Fails for a job that has waited so long that its answer would come too late.
  absl::Status CheckTimely(const Job& job) const;
  // Records the job's queue time. Returns false, with the job's status set, if it should not run.
  bool Begin(Job& job, Clock::time_point now) const;
  // Begins each job, and finishes and removes those that should not run.
  void DropUnwanted(std::vector<Job*>& jobs) const;
  // `in_place` is for a thread that is not a worker's, where the job gets no other thread.
  void Run(Job& job, Running& running, bool in_place = false);
  // These two also finish the jobs that they run.
  void RunWithOthersWaiting(Job& job, Running& running);
  void RunTogether(std::vector<Job*> jobs, Running& running);
  // Runs the jobs as one batch, and fills in their responses. Answers none of them after an error
  // or a warning, or if the padding that it added may have affected a result, since none of these
  // can be traced to one job.
  Outcome TryAsOne(std::span<Job* const> jobs, Running& running);
  // `first`, and the waiting jobs that should share its batches.
  std::vector<Job*> WithOtherTasks(Job& first, Running& running);
  // Also finishes the jobs.
  void RunTasks(std::vector<Job*> jobs, TaskWork::Run* run, Running& running);

  const Repository& repository_;
  Caches& caches_;
  const Limits limits_;
  const int threads_per_request_;
  const bool borrows_;
  // The scratch memory that is left for borrowed workers.
  std::atomic<size_t> team_bytes_;
  Admission admission_;
  RunTimes run_times_;
  PlanCache plans_{limits_.op};
  std::function<void(size_t)> make_room_ = [](size_t /*bytes*/) {};
  // Last, so that the workers stop first.
  Scheduler scheduler_;
};

}  // namespace kiln
