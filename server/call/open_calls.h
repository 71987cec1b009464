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
  // Registers one call for the lifetime of the Entry.
  class Entry {
   public:
    // `cancel` ends the call at once. `wind_down` asks an open-ended call, such as a stream, to
    // finish. Either function may be called many times, on any thread, and must not destroy an
    // Entry.
    Entry(OpenCalls& calls, std::function<void()> cancel, std::function<void()> wind_down = {});
    ~Entry();

    // Starts a wait for the client. The call is cancelled unless StopWaiting() follows within
    // `limit`.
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

  // Asks the calls to finish, and returns whether they all ended within `timeout`.
  bool Drain(absl::Duration timeout);

 private:
  void CancelStalled();

  absl::Mutex mutex_;
  std::list<Entry*> calls_ ABSL_GUARDED_BY(mutex_);
  Periodic sweeper_{absl::Milliseconds(250), [this] { CancelStalled(); }};
};

}  // namespace kiln
