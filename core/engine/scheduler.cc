#include "core/engine/scheduler.h"

#include <pthread.h>

#include <algorithm>
#include <bit>
#include <new>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/memory/memory.h"
#include "core/engine/job.h"

namespace kiln {
namespace {

// After a recall, one worker is not lent until no task has arrived beside another for this long. A
// recall costs some tenths of a millisecond, which a stream of short tasks should pay only once.
constexpr std::chrono::milliseconds kKeepFreeTime(25);

// 0 for under 16 ms, and one more for each further factor of four.
int ClassOf(Scheduler::Clock::duration time) {
  return (std::bit_width<uint64_t>(time / std::chrono::milliseconds(16)) + 1) / 2;
}

// A job that nobody wants needs no memory to be dropped.
bool TakeScratch(Job* job) {
  return job == nullptr || job->ticket.TryStart() || !CheckWanted(*job).ok();
}

}  // namespace

Scheduler::Scheduler(int workers, std::function<Clock::time_point()> now)
    : worker_count_(workers), now_(std::move(now)), free_workers_(workers), free_to_lend_(workers) {
  absl::MutexLock lock(mutex_);
  for (int i = 0; i < workers; ++i) StartThread();
}

Scheduler::~Scheduler() {
  const auto finished = [this] {
    mutex_.AssertHeld();
    return queued_ == 0 && free_workers_ == worker_count_;
  };
  const auto gone = [this] {
    mutex_.AssertHeld();
    return threads_ == 0;
  };
  absl::MutexLock lock(mutex_, absl::Condition(&finished));
  stopping_ = true;
  wake_.SignalAll();
  mutex_.Await(absl::Condition(&gone));
}

void Scheduler::Submit(uint64_t queue, Task task, Clock::duration expected, Job* job) {
  auto* running = new Running(*this);
  running->task_ = std::move(task);
  running->job_ = job;
  running->lane_ = {queue, ClassOf(expected)};
  absl::MutexLock lock(mutex_);
  NoteArrival();
  running->order_ = submitted_++;
  lanes_[running->lane_].waiting.push_back(running);
  ++queued_;
  Dispatch();
}

std::vector<Job*> Scheduler::Withdraw(Running& running,
                                      absl::FunctionRef<bool(const Job&)> accept) {
  // Bounds the time under the lock when `accept` rejects most of a long queue.
  constexpr size_t kMostPassedOver = 128;
  std::vector<Job*> jobs;
  absl::MutexLock lock(mutex_);
  const uint64_t queue = running.lane_.first;
  const auto first = lanes_.lower_bound({queue, 0});
  auto last = first;
  size_t length = 0;
  for (; last != lanes_.end() && last->first.first == queue; ++last) {
    length += last->second.waiting.size();
  }
  const size_t share = length / worker_count_;
  for (auto lane = first; lane != last; ++lane) {
    std::deque<Running*>& waiting = lane->second.waiting;
    for (size_t i = 0; i < std::min(waiting.size(), kMostPassedOver) && jobs.size() < share;) {
      Running* other = waiting[i];
      if (other->paused_ || other->job_ == nullptr || !accept(*other->job_) ||
          !TakeScratch(other->job_)) {
        ++i;
        continue;
      }
      jobs.push_back(other->job_);
      waiting.erase(waiting.begin() + i);
      delete other;
    }
  }
  queued_ -= jobs.size();
  running.job_count_ += jobs.size();
  Publish();
  return jobs;
}

bool Scheduler::TryRunHere(Job* job, absl::FunctionRef<void(Running&)> task) {
  {
    absl::MutexLock lock(mutex_);
    if (free_workers_ == 0 || queued_ + paused_ > 0 || !TakeScratch(job)) return false;
    NoteArrival();
    --free_workers_;
    Publish();
  }
  Running running(*this);
  running.origin_ = now_();
  task(running);
  absl::MutexLock lock(mutex_);
  ++free_workers_;
  Dispatch();
  return true;
}

size_t Scheduler::queued() const {
  absl::MutexLock lock(mutex_);
  return queued_;
}

int Scheduler::idle() const {
  const int free = free_to_lend_.load(std::memory_order_relaxed);
  return free > 0 && now_() < keep_until_.load(std::memory_order_relaxed) ? free - 1 : free;
}

bool Scheduler::Lend(Loan loan) {
  absl::MutexLock lock(mutex_);
  try {
    if (idle() == 0 || (idle_threads_ <= starting_.size() && !StartThread())) return false;
    starting_.push_back(absl::WrapUnique(new Running(*this)));
  } catch (const std::bad_alloc&) {
    return false;
  }
  starting_.back()->loan_ = std::move(loan);
  CountLoan(1);
  Publish();
  wake_.Signal();
  return true;
}

bool Scheduler::Borrow() {
  if (idle() == 0) return false;
  absl::MutexLock lock(mutex_);
  if (idle() == 0) return false;
  CountLoan(1);
  Publish();
  return true;
}

bool Scheduler::GiveBackIfRecalled() {
  if (!recalling()) return false;
  absl::MutexLock lock(mutex_);
  // Another loan may have come first.
  if (!recalling()) return false;
  --recalled_loans_;
  Publish();
  return true;
}

void Scheduler::CountLoan(int sign) {
  lent_workers_ += sign;
  free_workers_ -= sign;
}

void Scheduler::Publish() {
  // A task that waits beside a free worker waits for memory, and will want that worker.
  const bool waiting = queued_ + paused_ > 0;
  free_to_lend_.store(waiting || recalled_loans_ > 0 ? 0 : free_workers_,
                      std::memory_order_relaxed);
  recalling_.store(recalled_loans_ > 0, std::memory_order_relaxed);
}

void Scheduler::NoteArrival() {
  if (free_workers_ + lent_workers_ == worker_count_) return;
  const Clock::time_point now = now_();
  if ((free_workers_ == 0 && lent_workers_ > 0) || now < keep_until_.load()) {
    keep_until_.store(now + kKeepFreeTime, std::memory_order_relaxed);
  }
}

void Scheduler::Running::Yield() {
  if (scheduler_.now_() < quantum_end_.load()) return;
  absl::MutexLock lock(scheduler_.mutex_);
  // Another of the task's threads may have come first.
  if (!paused_ && scheduler_.now_() >= quantum_end_.load()) scheduler_.Pause(*this);
  while (paused_) resumed_.Wait(&scheduler_.mutex_);
}

void Scheduler::Release(Running& running) {
  const Clock::duration time = running.time();
  Lane& lane = lanes_.at(running.lane_);
  lane.time += time - std::exchange(running.charged_, time);
  --lane.running;
  ++free_workers_;
}

void Scheduler::Pause(Running& running) {
  Release(running);
  // With a margin, so that a task that is only a little late keeps its place.
  int& duration_class = running.lane_.second;
  duration_class = std::max(duration_class, ClassOf(running.charged_ / (2 * running.job_count_)));
  std::deque<Running*>& waiting = lanes_[running.lane_].waiting;
  const auto later = std::ranges::find_if(waiting, [&](const Running* other) {
    return !other->paused_ || other->order_ > running.order_;
  });
  waiting.insert(later, &running);
  running.paused_ = true;
  ++paused_;
  HurryUnwanted();
  Dispatch();
}

void Scheduler::HurryUnwanted() {
  constexpr int kUnwantedClass = -1;
  const Clock::time_point now = now_();
  if (now < next_hurry_) return;
  next_hurry_ = now + 5 * kQuantum;
  for (auto& [key, lane] : lanes_) {
    if (key.second == kUnwantedClass) continue;
    std::erase_if(lane.waiting, [&](Running* running) {
      mutex_.AssertHeld();
      // A batch's first job may have finished already, and a batch is short.
      if (running->job_ == nullptr || running->job_count_ > 1 || CheckWanted(*running->job_).ok()) {
        return false;
      }
      running->lane_.second = kUnwantedClass;
      lanes_[running->lane_].waiting.push_back(running);
      return true;
    });
  }
}

Scheduler::Running* Scheduler::TakeNext(size_t takers) {
  absl::InlinedVector<Lane*, 8> lanes;
  for (auto next = lanes_.begin(); next != lanes_.end();) {
    Lane& lane = next->second;
    lane.time = std::max(lane.time, fair_time_);
    if (!lane.waiting.empty()) lanes.push_back(&lane);
    const bool forgotten = lane.waiting.empty() && lane.running == 0 && lane.time == fair_time_;
    next = forgotten ? lanes_.erase(next) : std::next(next);
  }
  std::ranges::sort(lanes, {}, [](const Lane* lane) {
    return std::pair(lane->time, lane->waiting.front()->order_);
  });
  for (Lane* lane : lanes) {
    Running* running = lane->waiting.front();
    if (!running->paused_) {
      const bool has_thread = idle_threads_ + takers > starting_.size() || StartThread();
      if (!has_thread || !TakeScratch(running->job_)) continue;
    }
    lane->waiting.pop_front();
    ++lane->running;
    fair_time_ = lane->time;
    return running;
  }
  return nullptr;
}

void Scheduler::Dispatch(size_t takers) {
  while (free_workers_ + lent_workers_ > 0 && queued_ + paused_ > 0) {
    Running* running = TakeNext(takers);
    if (running == nullptr) break;
    if (free_workers_ == 0) {
      CountLoan(-1);
      ++recalled_loans_;
    }
    --free_workers_;
    const Clock::time_point now = now_();
    running->origin_ = now - running->charged_;
    running->quantum_end_ = now + kQuantum;
    if (std::exchange(running->paused_, false)) {
      --paused_;
      running->resumed_.SignalAll();
    } else {
      --queued_;
      starting_.push_back(absl::WrapUnique(running));
      if (starting_.size() > takers) wake_.Signal();
    }
  }
  Publish();
}

bool Scheduler::StartThread() {
  try {
    std::thread([this] { Work(); }).detach();
  } catch (const std::system_error&) {
    return false;
  }
  ++threads_;
  ++idle_threads_;
  return true;
}

void Scheduler::Work() {
  pthread_setname_np(pthread_self(), "kiln-worker");
  // Threads are slow to start, and each pause of a new task needs one, so keep some to spare.
  const size_t most_idle = worker_count_ + 4;
  absl::MutexLock lock(mutex_);
  while (!starting_.empty() || (!stopping_ && idle_threads_ <= most_idle)) {
    if (starting_.empty()) {
      wake_.Wait(&mutex_);
      continue;
    }
    const std::unique_ptr<Running> running = std::move(starting_.front());
    starting_.pop_front();
    --idle_threads_;
    if (Loan loan = std::move(running->loan_)) {
      mutex_.unlock();
      const bool has_worker = std::exchange(loan, nullptr)();
      mutex_.lock();
      if (has_worker && recalled_loans_ > 0) {
        --recalled_loans_;
      } else if (has_worker) {
        CountLoan(-1);
      }
    } else {
      Task task = std::move(running->task_);
      mutex_.unlock();
      std::exchange(task, nullptr)(*running);
      mutex_.lock();
      Release(*running);
    }
    if (queued_ + paused_ == 0 && free_workers_ + lent_workers_ == worker_count_) lanes_.clear();
    Dispatch(/*takers=*/1);
    ++idle_threads_;
  }
  --idle_threads_;
  --threads_;
}

}  // namespace kiln
