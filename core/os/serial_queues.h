// Runs tasks that may block for a long time, one at a time for each key.

#pragma once

#include <deque>
#include <map>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"

namespace kiln {

// Thread-safe. A key has a thread only while it has tasks, so no key waits for another.
class SerialQueues {
 public:
  using Task = absl::AnyInvocable<void() &&>;

  // Waits for the queued tasks to run.
  ~SerialQueues();

  // Returns false, leaving `task` as it was, if a thread is needed and cannot be started.
  bool Submit(const std::string& key, Task& task);

 private:
  void Drive(const std::string& key);

  absl::Mutex mutex_;
  std::map<std::string, std::deque<Task>> waiting_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln
