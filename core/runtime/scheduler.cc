#include "core/runtime/scheduler.h"

#include <pthread.h>

#include <utility>

namespace kiln {

Scheduler::Scheduler(int workers) : idle_(workers) {
  for (int i = 0; i < workers; ++i) workers_.emplace_back([this] { Work(); });
}

Scheduler::~Scheduler() {
  absl::MutexLock lock(mutex_);
  stopping_ = true;
  wake_.SignalAll();
}

void Scheduler::Submit(uint64_t queue, Task task) {
  absl::MutexLock lock(mutex_);
  const auto [entry, added] = queues_.try_emplace(queue);
  entry->second.push_back(std::move(task));
  if (added) turns_.push_back(queue);
  if (idle_ > 0) wake_.Signal();
}

bool Scheduler::TryRunHere(absl::FunctionRef<void()> task) {
  {
    absl::MutexLock lock(mutex_);
    if (idle_ == 0 || !turns_.empty()) return false;
    --idle_;
  }
  task();
  absl::MutexLock lock(mutex_);
  ++idle_;
  if (!turns_.empty()) wake_.Signal();
  return true;
}

size_t Scheduler::queued() const {
  absl::MutexLock lock(mutex_);
  size_t count = 0;
  for (const auto& [key, tasks] : queues_) count += tasks.size();
  return count;
}

void Scheduler::Work() {
  pthread_setname_np(pthread_self(), "kiln-worker");
  absl::MutexLock lock(mutex_);
  while (!stopping_ || !turns_.empty()) {
    if (idle_ == 0 || turns_.empty()) {
      wake_.Wait(&mutex_);
      continue;
    }
    const uint64_t key = turns_.front();
    turns_.pop_front();
    std::deque<Task>& tasks = queues_.at(key);
    Task task = std::move(tasks.front());
    tasks.pop_front();
    if (tasks.empty()) {
      queues_.erase(key);
    } else {
      turns_.push_back(key);
    }
    --idle_;
    mutex_.unlock();
    std::exchange(task, nullptr)();
    mutex_.lock();
    ++idle_;
  }
}

}  // namespace kiln
