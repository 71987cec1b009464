// The calls that are left unread because they are expected not to fit yet. Reading is most of a
// large request's cost, so reading a flood only to refuse it would leave no time for any answer.

#pragma once

#include <chrono>
#include <cstddef>
#include <list>
#include <memory>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

namespace kiln {

// Thread-safe.
//
// A call is released, in order, once the memory that it is expected to need has been reserved. The
// guess may be wrong, so after `patience` a call is released without that if its queue is not
// moving, or if it shares its connection with another held call, as behind a proxy.
class HeldCalls {
 public:
  using Clock = std::chrono::steady_clock;

  class Holder {
   public:
    virtual ~Holder() = default;
    // These two are called under a lock.
    virtual bool TryReserve() = 0;
    virtual bool IsGone() const = 0;

    // One of these two is called, once.
    virtual void Release(bool reserved) = 0;
    virtual void Abort(const absl::Status& status) = 0;
  };

  struct Place {
    size_t connection;
    size_t queue;
    // After this, waiting for its memory would leave the call too little time.
    Clock::time_point latest;
  };

  // While it holds `most` calls, it releases further ones at once.
  explicit HeldCalls(size_t most, Clock::duration patience = std::chrono::seconds(1))
      : most_(most), patience_(patience) {}

  void Hold(const std::shared_ptr<Holder>& holder, const Place& place, Clock::time_point now);

  // Releases the calls that need not wait any longer. Call it whenever much memory has been freed,
  // and several times within the patience.
  void Sweep(Clock::time_point now);

  // Aborts every call, since the transport buffers the start of each.
  void Shed(const absl::Status& why);

 private:
  struct Entry {
    std::shared_ptr<Holder> holder;
    Place place;
    Clock::time_point arrived;
    // When a call ahead of it in its queue last got its memory.
    Clock::time_point moved = Clock::time_point::min();
  };

  const size_t most_;
  const Clock::duration patience_;
  absl::Mutex mutex_;
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln
