// Decides when each request's body is read. The transport buffers a whole body, and its size is
// unknown until it has arrived.

#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "core/resources/memory_guard.h"

namespace kiln {

// Thread-safe. It calls its readers without its lock.
//
// Reads start in order, as many at a time as are expected to fit in the free memory, and at least
// one. A slow read goes on, but stops counting, so that stalled callers cannot shut out the rest.
// Shed() bounds the memory of such reads, and of any that was larger than expected.
class ReadQueue {
 public:
  using Clock = std::chrono::steady_clock;

  class Reader {
   public:
    virtual ~Reader() = default;
    // Start reading, and call Done() when the read ends, even if it fails.
    virtual void BeginRead() = 0;
    // End the call with `status`. Done() may have been called in the meantime.
    virtual void Abort(const absl::Status& status) = 0;

   private:
    friend class ReadQueue;
    std::list<std::shared_ptr<Reader>>* list_ = nullptr;
    std::list<std::shared_ptr<Reader>>::iterator position_;
    // When it began to read or, until then, to wait.
    Clock::time_point started_;
    size_t expected_bytes_ = 0;
  };

  struct Options {
    std::function<size_t()> free_bytes;
    // How long a read counts.
    Clock::duration patience;
    // How long a read may take in all: --read-timeout.
    Clock::duration timeout = Clock::duration::max();
  };

  explicit ReadQueue(Options options) : options_(std::move(options)) {}

  // Calls BeginRead(), now or later. A read that is expected to take no memory starts at once.
  void Wait(const std::shared_ptr<Reader>& reader, size_t expected_bytes);
  // Does nothing for a reader that is not in the queue.
  void Done(Reader& reader);

  // Notes the reads that have become slow by `now`, and aborts those past the timeout. Call it
  // several times within the patience.
  void Sweep(Clock::time_point now);

  // Aborts the oldest slow read, if it began before that time. Returns whether it did.
  bool AbortOldest(Clock::time_point begun_before, const absl::Status& why);

  // Aborts reads to free their memory. If memory is only tight, it spares the oldest read that is
  // not slow, and those that came a moment before `now` and hold little yet.
  void Shed(Shortage shortage, const absl::Status& why, Clock::time_point now);

 private:
  using List = std::list<std::shared_ptr<Reader>>;

  void Move(Reader& reader, List& to) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Starts the reads that fit, or `all` that wait, after releasing the lock.
  void StartReadsAndUnlock(bool all = false) ABSL_UNLOCK_FUNCTION(mutex_);

  const Options options_;
  absl::Mutex mutex_;
  // Each is oldest first.
  List waiting_ ABSL_GUARDED_BY(mutex_);
  List counted_ ABSL_GUARDED_BY(mutex_);
  List uncounted_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln
