// A fixed set of workers that serves its queues round-robin.

#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"

namespace kiln {

struct Job;

// Thread-safe. No more tasks run at once than there are workers, counting those in TryRunHere().
class Scheduler {
 public:
  using Task = absl::AnyInvocable<void() &&>;

  explicit Scheduler(int workers);
  // Waits for the queued tasks to run.
  ~Scheduler();

  // Tasks of one `queue` start in order. Queues are served round-robin, so a long queue does not
  // starve the others. `job` is the job that the task runs, if Withdraw() may give it to another
  // task.
  void Submit(uint64_t queue, Task task, Job* job = nullptr);

  // Called by a running task. Removes the jobs near the front of `queue` that `accept` wants, and
  // drops their tasks. Takes at most the queue's length divided by the number of workers. `accept`
  // runs under the scheduler's lock.
  std::vector<Job*> Withdraw(uint64_t queue, absl::FunctionRef<bool(const Job&)> accept);

  // Runs `task` on this thread, counting it as one worker. Returns false without running it if no
  // worker is idle or any task is queued.
  bool TryRunHere(absl::FunctionRef<void()> task);

  size_t queued() const;

 private:
  struct Entry {
    Task task;
    Job* job;
  };

  void Work();

  const size_t worker_count_;
  mutable absl::Mutex mutex_;
  absl::CondVar wake_;
  absl::flat_hash_map<uint64_t, std::deque<Entry>> queues_ ABSL_GUARDED_BY(mutex_);
  // The keys of `queues_`, in the order in which they will be served. No queue is empty.
  std::deque<uint64_t> turns_ ABSL_GUARDED_BY(mutex_);
  int idle_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> workers_;
};

}  // namespace kiln
