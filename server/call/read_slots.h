// Bounds the request bodies that are arriving at one time. gRPC buffers a body whole, and its size
// is unknown until then.

#pragma once

#include <chrono>
#include <cstddef>
#include <list>
#include <memory>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "core/os/periodic.h"

namespace kiln {

// Thread-safe. It calls readers without holding its lock.
//
// A read that takes long loses its slot to the next caller but carries on, so that a few slow or
// idle callers cannot shut out the rest.
class ReadSlots {
 public:
  using Clock = std::chrono::steady_clock;

  class Reader {
   public:
    virtual ~Reader() = default;
    // Start reading, and call Done() when the read ends, however it does.
    virtual void OnSlot() = 0;
    // The time limit has passed. Done() may have been called in the meantime.
    virtual void OnTimeout() = 0;
    // Whether its caller may well have nothing to send yet. Asked when it begins to wait.
    virtual bool MayBeIdle() const { return false; }
    // The part of a slot, at most 1, that its body is expected to need. Asked likewise.
    virtual double Share() const { return 1; }

   private:
    friend class ReadSlots;
    std::list<std::shared_ptr<Reader>>* list_ = nullptr;
    std::list<std::shared_ptr<Reader>>::iterator place_;
    Clock::time_point started_;
    Clock::duration patience_;
    double share_ = 1;
  };

  struct Options {
    size_t slots = 1;
    // How long a read keeps its slot. It must outlast large reads that share one core: each that
    // lost its slot would let in another and so slow the rest, until all were being read at once.
    Clock::duration patience = std::chrono::milliseconds(500);
    // The same for a reader that may be idle, so that opening streams does not hold up the rest.
    Clock::duration idle_patience = std::chrono::milliseconds(100);
    // How long a read may take in all.
    Clock::duration timeout;
  };

  explicit ReadSlots(Options options);

  // Calls OnSlot(), now or once earlier readers have had theirs.
  void Wait(const std::shared_ptr<Reader>& reader);
  // Does nothing for a reader that holds no slot.
  void Done(Reader& reader);

  // Applies the two time limits as of `now`. A thread of its own does so regularly.
  void Sweep(Clock::time_point now);

 private:
  using List = std::list<std::shared_ptr<Reader>>;

  static void Move(Reader& reader, List& to);
  // Gives the free slots to those waiting, and then releases the lock and tells them.
  void GiveSlotsAndUnlock() ABSL_UNLOCK_FUNCTION(mutex_);

  const Options options_;
  absl::Mutex mutex_;
  // The first two have their oldest first.
  List waiting_ ABSL_GUARDED_BY(mutex_);
  List reading_ ABSL_GUARDED_BY(mutex_);
  List slow_ ABSL_GUARDED_BY(mutex_);
  Periodic sweeper_;
};

}  // namespace kiln
