// How long each kind of job took when it last ran.

#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>

namespace kiln {

// Thread-safe. A kind is identified by a hash. The table has a fixed size, so one kind may evict
// another.
class RunTimes {
 public:
  void Note(uint64_t kind, std::chrono::nanoseconds time) {
    const uint64_t microseconds = std::min<uint64_t>(time.count() / 1000, kTimeMask);
    slots_[kind % kSlots].store((kind & ~kTimeMask) | microseconds, std::memory_order_relaxed);
  }

  std::optional<std::chrono::microseconds> Latest(uint64_t kind) const {
    const uint64_t slot = slots_[kind % kSlots].load(std::memory_order_relaxed);
    if ((slot & ~kTimeMask) != (kind & ~kTimeMask)) return std::nullopt;
    return std::chrono::microseconds(slot & kTimeMask);
  }

 private:
  static constexpr size_t kSlots = 1024;
  // A slot has the high bits of the kind, then the time.
  static constexpr uint64_t kTimeMask = (1 << 28) - 1;

  std::array<std::atomic<uint64_t>, kSlots> slots_ = {};
};

}  // namespace kiln
