#include "core/engine/scheduler.h"

#include <pthread.h>

#include <algorithm>
#include <utility>

namespace kiln {

Scheduler::Scheduler(int workers) : worker_count_(workers), idle_(workers) {
  for (int i = 0; i < workers; ++i) workers_.emplace_back([this] { Work(); });
}

Scheduler::~Scheduler() {
  absl::MutexLock lock(mutex_);
  stopping_ = true;
  wake_.SignalAll();
}

void Scheduler::Submit(uint64_t queue, Task task, Job* job) {
  absl::MutexLock lock(mutex_);
  const auto [entry, added] = queues_.try_emplace(queue);
  entry->second.push_back({std::move(task), job});
  if (added) turns_.push_back(queue);
  if (idle_ > 0) wake_.Signal();
}

std::vector<Job*> Scheduler::Withdraw(uint64_t queue, absl::FunctionRef<bool(const Job&)> accept) {
  // Bounds the time under the lock when `accept` rejects most of a long queue.
  constexpr size_t kMostPassedOver = 128;
  std::vector<Job*> jobs;
  absl::MutexLock lock(mutex_);
  const auto found = queues_.find(queue);
  if (found == queues_.end()) return jobs;
  std::deque<Entry>& entries = found->second;
  const size_t share = entries.size() / worker_count_;
  for (size_t i = 0; i < std::min(entries.size(), kMostPassedOver) && jobs.size() < share;) {
    if (Job* job = entries[i].job; job != nullptr && accept(*job)) {
      jobs.push_back(job);
      entries.erase(entries.begin() + i);
    } else {
      ++i;
    }
  }
  if (entries.empty()) {
    queues_.erase(found);
    std::erase(turns_, queue);
  }
  return jobs;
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
    std::deque<Entry>& tasks = queues_.at(key);
    Task task = std::move(tasks.front().task);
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
