// A thread that does something at intervals.

#pragma once

#include <thread>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"

namespace kiln {

// Destroying it waits for a call in progress. Declare it after the members that `task` uses, so
// that it stops first.
class Periodic {
 public:
  Periodic(absl::Duration interval, absl::AnyInvocable<void()> task)
      : thread_([this, interval, task = std::move(task)]() mutable {
          while (!stopping_.WaitForNotificationWithTimeout(interval)) task();
        }) {}

  // Calls `task` at once, and again after each interval that it returns.
  explicit Periodic(absl::AnyInvocable<absl::Duration()> task)
      : thread_([this, task = std::move(task)]() mutable {
          while (!stopping_.WaitForNotificationWithTimeout(task())) {
          }
        }) {}

  ~Periodic() { stopping_.Notify(); }

 private:
  absl::Notification stopping_;
  std::jthread thread_;
};

}  // namespace kiln
