// A fixed set of workers that takes turns between queues.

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

// Thread-safe. No more tasks run at once than there are workers, those run in place included.
class Scheduler {
 public:
  using Task = absl::AnyInvocable<void() &&>;

  explicit Scheduler(int workers);
  // Runs what is queued first.
  ~Scheduler();

  // Tasks of one `queue` start in order. Queues take turns, so a long one delays no other.
  // `job` is what the task would run, if another may run it instead.
  void Submit(uint64_t queue, Task task, Job* job = nullptr);

  // For a running task: takes the jobs near the front of `queue` that `accept` wants, and drops
  // their tasks. It leaves the other workers their shares. `accept` runs under the scheduler's
  // lock.
  std::vector<Job*> Withdraw(uint64_t queue, absl::FunctionRef<bool(const Job&)> accept);

  // Runs `task` on this thread in an idle worker's stead, unless something is waiting for one.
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
  // The keys of `queues_`, none of which is empty, with the one whose turn it is first.
  std::deque<uint64_t> turns_ ABSL_GUARDED_BY(mutex_);
  int idle_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> workers_;
};

}  // namespace kiln
