#include "server/grpc/io/event_loop.h"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <span>
#include <system_error>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/time/time.h"

namespace kiln {
namespace {

// How often a busy loop is checked for threads that are stuck. Each check wakes a thread.
constexpr absl::Duration kCheckInterval = absl::Milliseconds(2);
constexpr int kMostStandIns = 16;
// No socket has it.
constexpr uint64_t kAlarmId = 0;

thread_local EventLoop* current_loop = nullptr;

// The fewer CPUs there are, the less likely it is that a second thread finds one idle.
std::chrono::microseconds MostWait(int cpus) {
  return std::chrono::microseconds(std::clamp(4000 / cpus, 250, 2000));
}

bool Register(int epoll, int fd, uint64_t id, uint32_t events) {
  epoll_event event{.events = events | EPOLLET, .data = {.u64 = id}};
  return epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0;
}

}  // namespace

EventLoop::Socket::~Socket() {
  {
    absl::MutexLock lock(loop_.mutex_);
    loop_.sockets_.erase(id_);
  }
  close(fd_);
}

void EventLoop::Socket::WhenReadable(Task task) { loop_.Await(reading_, std::move(task)); }

void EventLoop::Socket::WhenWritable(Task task) { loop_.Await(writing_, std::move(task)); }

void EventLoop::Socket::Interrupt() {
  absl::MutexLock lock(loop_.mutex_);
  loop_.MarkReady(reading_, /*for_good=*/true);
  loop_.MarkReady(writing_, /*for_good=*/true);
}

absl::StatusOr<std::unique_ptr<EventLoop>> EventLoop::Start(int cpus) {
  auto loop = absl::WrapUnique(
      new EventLoop(cpus, epoll_create1(EPOLL_CLOEXEC), eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)));
  if (loop->epoll_ < 0 || loop->alarm_ < 0 ||
      !Register(loop->epoll_, loop->alarm_, kAlarmId, EPOLLIN)) {
    return absl::ErrnoToStatus(errno, "cannot wait for sockets");
  }
  try {
    absl::MutexLock lock(loop->mutex_);
    loop->threads_.emplace_back(&EventLoop::Oversee, loop.get());
    loop->threads_.emplace_back(&EventLoop::Work, loop.get());
  } catch (const std::system_error& error) {
    return absl::ErrnoToStatus(error.code().value(), "cannot start a thread");
  }
  return loop;
}

EventLoop::EventLoop(int cpus, int epoll, int alarm)
    : cpus_(cpus), most_wait_(MostWait(cpus)), epoll_(epoll), alarm_(alarm) {}

EventLoop::~EventLoop() {
  absl::ReleasableMutexLock lock(mutex_);
  stopping_ = true;
  WakePoller();
  wanted_.SignalAll();
  busy_.Signal();
  std::vector<std::jthread> threads = std::move(threads_);
  lock.Release();
  threads.clear();
  close(alarm_);
  close(epoll_);
}

bool EventLoop::IsCurrent() const { return current_loop == this; }

void EventLoop::HandOver() {
  EventLoop* const loop = current_loop;
  if (loop == nullptr) return;
  absl::MutexLock lock(loop->mutex_);
  // One more than there are CPUs, so that calls still arrive, and form batches, while all are busy.
  if (!loop->polling_ || !loop->tasks_.empty()) loop->Recruit(loop->cpus_ + 1);
}

void EventLoop::Post(Task task) {
  absl::MutexLock lock(mutex_);
  Enqueue(std::move(task));
}

absl::StatusOr<std::unique_ptr<EventLoop::Socket>> EventLoop::Watch(int fd) {
  absl::ReleasableMutexLock lock(mutex_);
  auto socket = absl::WrapUnique(new Socket(*this, fd, ++last_id_));
  sockets_.emplace(socket->id_, socket.get());
  lock.Release();
  if (Register(epoll_, fd, socket->id_, EPOLLIN | EPOLLOUT | EPOLLRDHUP)) return socket;
  return absl::ErrnoToStatus(errno, "cannot wait for a socket");
}

void EventLoop::Enqueue(Task task) {
  tasks_.push_back({std::move(task), Clock::now()});
  // A thread of the loop comes to the task when it has finished its own.
  if (!IsCurrent()) WakePoller();
}

void EventLoop::Await(Socket::Direction& direction, Task task) {
  absl::MutexLock lock(mutex_);
  if (std::exchange(direction.ready, false) || direction.stays_ready) {
    Enqueue(std::move(task));
  } else {
    direction.waiting = std::move(task);
  }
}

void EventLoop::MarkReady(Socket::Direction& direction, bool for_good) {
  direction.stays_ready = direction.stays_ready || for_good;
  direction.ready = direction.waiting == nullptr;
  if (!direction.ready) Enqueue(std::exchange(direction.waiting, nullptr));
}

void EventLoop::Poll() {
  polling_ = true;
  const bool wait = poller_asleep_ = tasks_.empty();
  mutex_.unlock();
  std::array<epoll_event, 64> events;
  const int count = epoll_wait(epoll_, events.data(), events.size(), wait ? -1 : 0);
  mutex_.lock();
  polling_ = poller_asleep_ = false;
  polled_ = Clock::now();
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    const auto found = sockets_.find(uint64_t{event.data.u64});
    if (found == sockets_.end()) continue;
    const bool broken = (event.events & (EPOLLHUP | EPOLLERR)) != 0;
    const bool ended = broken || (event.events & EPOLLRDHUP) != 0;
    if (ended || (event.events & EPOLLIN) != 0) MarkReady(found->second->reading_, ended);
    if (broken || (event.events & EPOLLOUT) != 0) MarkReady(found->second->writing_, broken);
  }
}

void EventLoop::WakePoller() {
  // Each write is an edge, so the count need never be read.
  if (std::exchange(poller_asleep_, false)) eventfd_write(alarm_, 1);
}

void EventLoop::Recruit(int most) {
  if (running_tasks_ >= most || recruiting_ || stopping_) return;
  if (polling_) return WakePoller();
  recruiting_ = true;
  if (idle_threads_ > 0) return wanted_.Signal();
  try {
    threads_.emplace_back(&EventLoop::Work, this);
  } catch (const std::system_error&) {
    recruiting_ = false;
  }
}

bool EventLoop::IsTaskOverdue(Clock::time_point now) const {
  return !tasks_.empty() && now - tasks_.front().time > most_wait_;
}

bool EventLoop::IsPollOverdue(Clock::time_point now) const {
  return !polling_ && now - polled_ > most_wait_;
}

void EventLoop::Work() {
  pthread_setname_np(pthread_self(), "kiln-loop");
  current_loop = this;
  absl::MutexLock lock(mutex_);
  recruiting_ = false;
  while (!stopping_ || !tasks_.empty()) {
    const Clock::time_point now = Clock::now();
    if (tasks_.empty() ? !polling_ : IsPollOverdue(now)) {
      Poll();
    } else if (tasks_.empty()) {
      ++idle_threads_;
      wanted_.Wait(&mutex_);
      --idle_threads_;
      recruiting_ = false;
    } else {
      Task task = std::move(tasks_.front().task);
      tasks_.pop_front();
      ++started_tasks_;
      ++running_tasks_;
      if (IsTaskOverdue(now)) Recruit(cpus_);
      if (std::exchange(overseer_asleep_, false)) busy_.Signal();
      mutex_.unlock();
      std::exchange(task, nullptr)();
      mutex_.lock();
      --running_tasks_;
    }
  }
}

void EventLoop::Oversee() {
  pthread_setname_np(pthread_self(), "kiln-overseer");
  absl::MutexLock lock(mutex_);
  while (!stopping_) {
    const uint64_t started_before = started_tasks_;
    busy_.WaitWithTimeout(&mutex_, kCheckInterval);
    const bool moving = started_tasks_ != started_before;
    const Clock::time_point now = Clock::now();
    if (running_tasks_ > 0) {
      if (IsTaskOverdue(now) || IsPollOverdue(now)) Recruit(cpus_ + (moving ? 0 : kMostStandIns));
    } else if (!moving && !stopping_) {
      overseer_asleep_ = true;
      busy_.Wait(&mutex_);
    }
  }
}

}  // namespace kiln
