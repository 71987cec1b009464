// What each connection has sent lately. A request's size and model are unknown until it has been
// read, so they are guessed from this. A guess decides when a request is read.

#pragma once

#include <chrono>
#include <cstddef>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "core/engine/admission.h"
#include "core/resources/limits.h"

namespace kiln {

// Thread-safe. A connection is identified by a hash.
class Senders {
 public:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::seconds kMemory{10};

  struct Guess {
    // The memory to allow for reading the body. 0 for one that arrives without being read.
    size_t body_bytes = 0;
    // Set if the connection has sent only large requests: what the last one needed.
    std::optional<Admission::Need> need;
  };

  explicit Senders(const Limits& limits)
      : look_ahead_bytes_(limits.look_ahead_bytes), request_bytes_(limits.request_bytes) {}

  void Note(size_t connection, size_t body_bytes, const std::optional<Admission::Need>& need,
            Clock::time_point now);
  Guess GuessNext(size_t connection, Clock::time_point now) const;

  // Guess::body_bytes after a body of this size.
  size_t AllowanceAfter(size_t body_bytes) const;

 private:
  struct Sender {
    // When its last small request, and its last large one, will be forgotten.
    Clock::time_point small_until;
    Clock::time_point large_until;
    Guess after_large;
  };

  const size_t look_ahead_bytes_;
  const size_t request_bytes_;
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<size_t, Sender> senders_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln
