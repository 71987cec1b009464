// Limits how many request bodies are read at one time. gRPC buffers a whole body, and its size is
// unknown until it has arrived.

#pragma once

#include <chrono>
#include <cstddef>
#include <list>
#include <memory>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "core/os/periodic.h"

namespace kiln {

// Thread-safe. OnSlot() and OnTimeout() are called without the lock held.
//
// A slow read releases its slot but continues, so that a few slow or idle callers cannot shut out
// the rest.
class ReadSlots {
 public:
  using Clock = std::chrono::steady_clock;

  class Reader {
   public:
    virtual ~Reader() = default;
    // Start reading, and call Done() when the read ends, even if it fails.
    virtual void OnSlot() = 0;
    // The time limit has passed. Done() may have been called in the meantime.
    virtual void OnTimeout() = 0;
    // Whether the client may have nothing to send yet. Called once by each Wait().
    virtual bool MayBeIdle() const { return false; }
    // The fraction of a slot, at most 1, that the body is expected to need. Called once by each
    // Wait().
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
    // How long a read keeps its slot. This must exceed the time of large reads that share one core.
    // Otherwise each released slot would start another read and slow the rest further, until every
    // body was being read at once.
    Clock::duration patience = std::chrono::milliseconds(500);
    // Replaces `patience` for a reader that may be idle, so that newly opened streams do not delay
    // other readers.
    Clock::duration idle_patience = std::chrono::milliseconds(100);
    // How long a read may take in all.
    Clock::duration timeout;
  };

  explicit ReadSlots(Options options);

  // Calls OnSlot(), now or when a slot is free. Readers get slots in arrival order.
  void Wait(const std::shared_ptr<Reader>& reader);
  // Does nothing for a reader that holds no slot.
  void Done(Reader& reader);

  // Releases the slots of slow reads and times out expired ones, as of `now`. A background thread
  // calls this periodically.
  void Sweep(Clock::time_point now);

 private:
  using List = std::list<std::shared_ptr<Reader>>;

  static void Move(Reader& reader, List& to);
  // Gives the free slots to waiting readers, releases the lock, and then calls their OnSlot().
  void GiveSlotsAndUnlock() ABSL_UNLOCK_FUNCTION(mutex_);

  const Options options_;
  absl::Mutex mutex_;
  // `waiting_` and `reading_` are oldest first. `slow_` has the reads that released their slots.
  List waiting_ ABSL_GUARDED_BY(mutex_);
  List reading_ ABSL_GUARDED_BY(mutex_);
  List slow_ ABSL_GUARDED_BY(mutex_);
  Periodic sweeper_;
};

}  // namespace kiln
