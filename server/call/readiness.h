// Whether the server is ready, and who wants to know when that changes.

#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"

namespace kiln {

// Thread-safe. It must outlive its subscriptions.
class Readiness {
 public:
  class Subscription {
   public:
    // `changed` is called under a lock, so it must not destroy a Subscription.
    Subscription(Readiness& readiness, std::function<void()> changed) : readiness_(readiness) {
      absl::MutexLock lock(readiness_.mutex_);
      position_ = readiness_.subscribers_.insert(readiness_.subscribers_.end(), std::move(changed));
    }
    Subscription(const Subscription&) = delete;
    Subscription& operator=(const Subscription&) = delete;
    ~Subscription() {
      absl::MutexLock lock(readiness_.mutex_);
      readiness_.subscribers_.erase(position_);
    }

   private:
    Readiness& readiness_;
    std::list<std::function<void()>>::iterator position_;
  };

  bool ready() const { return ready_; }

  void Set(bool ready) {
    absl::MutexLock lock(mutex_);
    ready_ = ready;
    for (const auto& changed : subscribers_) changed();
  }

 private:
  std::atomic<bool> ready_ = false;
  absl::Mutex mutex_;
  std::list<std::function<void()>> subscribers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln
