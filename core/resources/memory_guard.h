// Keeps the process's resident memory under its limit.
//
// Some memory cannot be counted in advance: the heap's free space, and a body that is still
// arriving, whose size the transport does not reveal. So the guard measures the whole process.

#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "core/resources/caches.h"
#include "core/resources/memory_budget.h"

namespace kiln {

enum class Shortage : uint8_t {
  // End the reads that are likely to hold much memory.
  kTight,
  // That was not enough: end every read.
  kCritical,
  // Nor was that: the transport must also free what idle connections hold.
  kDire,
};

// Thread-safe. It borrows `budget` and `caches`.
class MemoryGuard {
 public:
  // `resident` measures the process. `shed` is called if emptying the caches frees too little.
  MemoryGuard(size_t limit, const MemoryBudget& budget, Caches& caches,
              std::function<size_t()> resident, std::function<void(Shortage)> shed);

  // Frees memory if it is short. Returns how soon to call it again.
  absl::Duration Check();

  // Call it, with no lock held, before a read of `bytes`. It checks after every so many bytes, so
  // reads cannot outrun a thread that calls Check() and is waiting for a CPU.
  void BeforeRead(size_t bytes);

  // Call it before `bytes` of new memory are filled, which can be quicker than a read can be ended.
  // If they would not fit, it frees memory first, and waits a moment for that.
  void MakeRoom(size_t bytes) const;

 private:
  size_t Mark(double part) const;
  // Frees memory so that `coming` more bytes fit. Returns what the process will then hold at most.
  size_t Relieve(size_t coming) const;
  // Returns the resident memory afterwards.
  size_t FreeCachedMemory(size_t mark) const;

  const size_t limit_;
  const MemoryBudget& budget_;
  Caches& caches_;
  const std::function<size_t()> resident_;
  const std::function<void(Shortage)> shed_;
  std::atomic<size_t> read_bytes_ = 0;
  // Held throughout a check, so that reads wait for one that has been preempted.
  absl::Mutex mutex_;
  // The least resident memory since the guard last acted.
  size_t lowest_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace kiln
