// The calls in progress, so that the server can end those that stall and wait for the rest.

#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <list>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "core/os/periodic.h"

namespace kiln {

// Thread-safe.
class OpenCalls {
 public:
  // One call, for as long as it exists.
  class Entry {
   public:
    // `cancel` ends the call at once. `wind_down` asks one that could go on for ever to end. Each
    // may be called many times, on any thread, and must not destroy an Entry.
    Entry(OpenCalls& calls, std::function<void()> cancel, std::function<void()> wind_down = {});
    ~Entry();

    // The call is cancelled if it waits for its caller for longer than `limit`.
    void StartWaiting(absl::Duration limit);
    void StopWaiting() { cancel_at_ = Time::max(); }

   private:
    friend class OpenCalls;
    using Time = std::chrono::steady_clock::time_point;

    OpenCalls& calls_;
    const std::function<void()> cancel_;
    const std::function<void()> wind_down_;
    std::atomic<Time> cancel_at_ = Time::max();
    std::list<Entry*>::iterator place_;
  };

  // Winds the calls down, and returns whether they all ended within `timeout`.
  bool Drain(absl::Duration timeout);

 private:
  void CancelStalled();

  absl::Mutex mutex_;
  std::list<Entry*> calls_ ABSL_GUARDED_BY(mutex_);
  Periodic sweeper_{absl::Milliseconds(250), [this] { CancelStalled(); }};
};

}  // namespace kiln
