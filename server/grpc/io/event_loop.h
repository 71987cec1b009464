// Runs short tasks and waits for sockets, on as few threads as keep up.

#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"

namespace kiln {

// Thread-safe. Tasks start in the order in which they were posted, and may run at once.
//
// Waking a thread, and filling its core's caches, costs more than most tasks do. So one thread both
// polls and runs the tasks, and others join only while a task has waited for too long. That also
// bounds how long a task that is slow, or that blocks, holds up the rest.
class EventLoop {
 public:
  using Task = absl::AnyInvocable<void()>;

  // A file descriptor that does not block, which it owns. Thread-safe, but only one task may wait
  // in each direction. The loop must outlive it.
  class Socket {
   public:
    Socket(const Socket&) = delete;
    Socket& operator=(const Socket&) = delete;
    ~Socket();

    int fd() const { return fd_; }
    // Each posts `task` once data or room has appeared since it last posted one, or the peer has
    // closed its end. The task may still find nothing to do.
    void WhenReadable(Task task);
    void WhenWritable(Task task);
    // Ends every wait, now and in the future.
    void Interrupt();

   private:
    friend class EventLoop;
    struct Direction {
      Task waiting;
      bool ready = false;
      bool stays_ready = false;
    };

    Socket(EventLoop& loop, int fd, uint64_t id) : loop_(loop), fd_(fd), id_(id) {}

    EventLoop& loop_;
    const int fd_;
    // Unlike a descriptor it is never used again, so a late event finds no other socket.
    const uint64_t id_;
    // The loop's lock guards these.
    Direction reading_;
    Direction writing_;
  };

  // At most `cpus` threads work at once, besides a few that stand in for those that are stuck.
  static absl::StatusOr<std::unique_ptr<EventLoop>> Start(int cpus);
  // Runs the tasks that have been posted. A task must not call it.
  ~EventLoop();

  void Post(Task task);
  // Takes `fd`, and closes it on a failure.
  absl::StatusOr<std::unique_ptr<Socket>> Watch(int fd);
  // Whether the caller is one of this loop's tasks.
  bool IsCurrent() const;
  // For a task that is about to take long: has another thread go on with the loop at once. It does
  // nothing outside a task.
  static void HandOver();

 private:
  using Clock = std::chrono::steady_clock;
  struct Posted {
    Task task;
    Clock::time_point time;
  };

  EventLoop(int cpus, int epoll, int alarm);

  void Enqueue(Task task) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Await(Socket::Direction& direction, Task task);
  void MarkReady(Socket::Direction& direction, bool for_good) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Posts the tasks whose sockets are ready. Waits for one if there is no other task. It releases
  // the lock meanwhile.
  void Poll() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WakePoller() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Has one more thread work, unless `most` do, or one is already on its way.
  void Recruit(int most) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool IsTaskOverdue(Clock::time_point now) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool IsPollOverdue(Clock::time_point now) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Work();
  // Recruits for threads that cannot, since they are in the middle of a task.
  void Oversee();

  const int cpus_;
  // How long a task may wait before another thread joins, and how long sockets may go unpolled.
  const Clock::duration most_wait_;
  const int epoll_;
  // An eventfd, which ends a wait for the sockets.
  const int alarm_;

  absl::Mutex mutex_;
  std::deque<Posted> tasks_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<uint64_t, Socket*> sockets_ ABSL_GUARDED_BY(mutex_);
  uint64_t last_id_ ABSL_GUARDED_BY(mutex_) = 0;
  // When the latest poll ended.
  Clock::time_point polled_ ABSL_GUARDED_BY(mutex_);
  bool polling_ ABSL_GUARDED_BY(mutex_) = false;
  // Whether that poll waits, and nobody has set off the alarm.
  bool poller_asleep_ ABSL_GUARDED_BY(mutex_) = false;
  uint64_t started_tasks_ ABSL_GUARDED_BY(mutex_) = 0;
  int running_tasks_ ABSL_GUARDED_BY(mutex_) = 0;
  int idle_threads_ ABSL_GUARDED_BY(mutex_) = 0;
  bool recruiting_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  absl::CondVar wanted_;
  // Signalled when a task starts while `overseer_asleep_`.
  absl::CondVar busy_;
  bool overseer_asleep_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln
