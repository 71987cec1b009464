#include "core/os/serial_queues.h"

#include <pthread.h>

#include <system_error>
#include <thread>
#include <utility>

namespace kiln {

SerialQueues::~SerialQueues() {
  const auto idle = [this] {
    mutex_.AssertHeld();
    return waiting_.empty();
  };
  absl::MutexLock lock(mutex_, absl::Condition(&idle));
}

bool SerialQueues::Submit(const std::string& key, Task& task) {
  absl::MutexLock lock(mutex_);
  if (!waiting_.contains(key)) {
    try {
      std::thread([this, key] { Drive(key); }).detach();
    } catch (const std::system_error&) {
      return false;
    }
  }
  waiting_[key].push_back(std::move(task));
  return true;
}

void SerialQueues::Drive(const std::string& key) {
  pthread_setname_np(pthread_self(), "kiln-lane");
  absl::MutexLock lock(mutex_);
  for (std::deque<Task>& tasks = waiting_.at(key); !tasks.empty();) {
    Task task = std::move(tasks.front());
    tasks.pop_front();
    mutex_.unlock();
    std::exchange(task, nullptr)();
    mutex_.lock();
  }
  waiting_.erase(key);
}

}  // namespace kiln
