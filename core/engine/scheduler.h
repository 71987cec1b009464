// Shares a fixed number of workers fairly among queues of tasks, however long each task takes.

#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"

namespace kiln {

struct Job;

// Thread-safe. No more tasks run at once than there are workers, counting those in TryRunHere().
//
// A lane holds the tasks of one queue that take about as long as each other, and runs them in
// order. A free worker goes to the lane that has had the least time. A long task calls
// Running::Yield(), which pauses it while another lane is owed time. So a short task waits neither
// for another queue's tasks nor for its own queue's long ones.
//
// A worker is the right to use a CPU. A paused task keeps its thread, and another thread is started
// in its place.
//
// While no task waits, a running task may borrow the free workers; see BorrowedTeam. A task that
// needs one takes it at once, and a loan then runs beside the tasks until it notices. One
// worker is then kept free for a while.
class Scheduler {
 public:
  using Clock = std::chrono::steady_clock;
  class Running;
  using Task = absl::AnyInvocable<void(Running&) &&>;
  // What a borrowed worker runs. Returns false if it has given the worker back already.
  using Loan = absl::AnyInvocable<bool() &&>;

  // How long a task keeps its worker before it may be paused.
  static constexpr std::chrono::milliseconds kQuantum{10};

  // A task's view of the scheduler. Any of the task's threads may use it.
  class Running {
   public:
    // Blocks while the task is paused. Within a quantum it costs one reading of the clock.
    void Yield();
    // How long the task has had a worker.
    Clock::duration time() const { return scheduler_.now_() - origin_.load(); }
    Scheduler& scheduler() const { return scheduler_; }

   private:
    friend class Scheduler;
    // The queue, and the class of duration.
    using LaneKey = std::pair<uint64_t, int>;

    explicit Running(Scheduler& scheduler) : scheduler_(scheduler) {}

    Scheduler& scheduler_;
    // When the task would have started, had it never been paused.
    std::atomic<Clock::time_point> origin_;
    std::atomic<Clock::time_point> quantum_end_ = Clock::time_point::max();

    // The scheduler's lock guards the rest.
    Task task_;
    // In place of `task_`, for a borrowed worker.
    Loan loan_;
    Job* job_ = nullptr;
    // With those that the task has withdrawn.
    size_t job_count_ = 1;
    uint64_t order_ = 0;
    LaneKey lane_;
    // The time that its lanes have been charged.
    Clock::duration charged_{};
    bool paused_ = false;
    absl::CondVar resumed_;
  };

  explicit Scheduler(int workers, std::function<Clock::time_point()> now = Clock::now);
  // Waits for the queued tasks to run.
  ~Scheduler();

  // `expected` is how long the task is likely to take; if it takes far longer, it changes lanes.
  // If the task runs a `job`, it starts only once that job has its scratch memory, and Withdraw()
  // may give the job to another task.
  void Submit(uint64_t queue, Task task, Clock::duration expected = {}, Job* job = nullptr);

  // Removes the jobs near the front of the task's queue that `accept` wants and that can have their
  // scratch memory, and drops their tasks. Takes at most the queue's length divided by the number
  // of workers. `accept` runs under the scheduler's lock.
  std::vector<Job*> Withdraw(Running& running, absl::FunctionRef<bool(const Job&)> accept);

  // Runs `task` on this thread, counting it as one worker, and never pauses it. Returns false
  // without running it if no worker is free, any task is waiting, or `job` must wait for memory.
  bool TryRunHere(Job* job, absl::FunctionRef<void(Running&)> task);

  // The tasks that have not started.
  size_t queued() const;

  // How many workers may be borrowed now. Takes no lock.
  int idle() const;
  // Runs `loan` on an idle worker. Returns false, without running it, if there is none.
  bool Lend(Loan loan);
  // Takes an idle worker for a loan that has given its own back.
  bool Borrow();
  // Whether a task has taken a borrowed worker, so that a loan must stop. Takes no lock.
  bool recalling() const { return recalling_.load(std::memory_order_relaxed); }
  // For a loan: returns true if a task has taken its worker. It must then stop.
  bool GiveBackIfRecalled();

 private:
  struct Lane {
    // The paused tasks, then those that have not started; the oldest of each first.
    std::deque<Running*> waiting;
    int running = 0;
    // The time that it has had, on the scale of `fair_time_`.
    Clock::duration time{};
  };

  // Gives the free workers to waiting tasks. `takers` threads are about to look for a task.
  void Dispatch(size_t takers = 0) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Removes the task that should run next from its lane. Null if none can run.
  Running* TakeNext(size_t takers) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Brings `free_to_lend_` and `recalling_` up to date.
  void Publish() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteArrival() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CountLoan(int sign) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool StartThread() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Takes the task's worker away, and charges its lane for the time.
  void Release(Running& running) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Pause(Running& running) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Moves the tasks whose callers have left to lanes of their own, so that they end without waiting
  // for the long tasks ahead of them.
  void HurryUnwanted() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Work();

  const size_t worker_count_;
  const std::function<Clock::time_point()> now_;
  mutable absl::Mutex mutex_;
  std::map<Running::LaneKey, Lane> lanes_ ABSL_GUARDED_BY(mutex_);
  // The time of the lane that was chosen last. No lane counts as having had less, so an idle lane
  // saves up no time.
  Clock::duration fair_time_ ABSL_GUARDED_BY(mutex_){};
  Clock::time_point next_hurry_ ABSL_GUARDED_BY(mutex_);
  uint64_t submitted_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t queued_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t paused_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t free_workers_ ABSL_GUARDED_BY(mutex_);
  size_t lent_workers_ ABSL_GUARDED_BY(mutex_) = 0;
  // The loans that still run, though tasks have taken their workers.
  size_t recalled_loans_ ABSL_GUARDED_BY(mutex_) = 0;

  // Written under the lock, and read without it.
  std::atomic<int> free_to_lend_;
  std::atomic<bool> recalling_ = false;
  std::atomic<Clock::time_point> keep_until_;

  // The tasks and loans that have a worker, and wait for a thread.
  std::deque<std::unique_ptr<Running>> starting_ ABSL_GUARDED_BY(mutex_);
  absl::CondVar wake_;
  size_t threads_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t idle_threads_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace kiln
