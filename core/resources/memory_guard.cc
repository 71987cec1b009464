#include "core/resources/memory_guard.h"

#include <malloc.h>

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"

namespace kiln {
namespace {

// As parts of the limit. A read takes a few milliseconds to end, and grows meanwhile.
constexpr double kTightMark = 0.82;
constexpr double kCriticalMark = 0.85;
constexpr double kDireMark = 0.88;

// In bytes a second. Memory grows no faster than the kernel can zero its pages.
constexpr double kFastestGrowth = 4e9;

}  // namespace

MemoryGuard::MemoryGuard(size_t limit, const MemoryBudget& budget, Caches& caches,
                         std::function<size_t()> resident, std::function<void(Shortage)> shed)
    : limit_(limit),
      budget_(budget),
      caches_(caches),
      resident_(std::move(resident)),
      shed_(std::move(shed)) {}

size_t MemoryGuard::FreeCachedMemory(size_t mark) const {
  size_t resident = 0;
  const auto is_enough = [&] {
    malloc_trim(0);
    resident = resident_();
    return resident <= mark;
  };
  // In the order of what they cost to make again.
  caches_.buffers.FreeIdle();
  if (is_enough()) return resident;
  if (caches_.modules.bytes() > 0) {
    caches_.modules.Free(resident - mark);
    if (is_enough()) return resident;
  }
  if (caches_.primitives.bytes() == 0) return resident;
  caches_.primitives.Free(resident - mark);
  is_enough();
  return resident;
}

size_t MemoryGuard::Mark(double part) const {
  return static_cast<size_t>(part * limit_) + budget_.Excess();
}

size_t MemoryGuard::Relieve(size_t coming) const {
  const size_t usable = Mark(MemoryBudget::kUsable);
  const size_t bytes = coming + FreeCachedMemory(usable - std::min(coming, usable));
  if (bytes - coming > Mark(kDireMark)) {
    shed_(Shortage::kDire);
  } else if (bytes > Mark(kTightMark)) {
    shed_(bytes > Mark(kCriticalMark) ? Shortage::kCritical : Shortage::kTight);
  }
  return bytes;
}

void MemoryGuard::MakeRoom(size_t bytes) const {
  if (bytes < limit_ / 64 || resident_() + bytes <= Mark(kTightMark)) return;
  for (int tries = 0; tries < 20 && Relieve(bytes) > Mark(kCriticalMark); ++tries) {
    absl::SleepFor(absl::Milliseconds(5));
  }
}

void MemoryGuard::BeforeRead(size_t bytes) {
  const size_t stride = std::max<size_t>(limit_ / 256, 1);
  if (read_bytes_.fetch_add(bytes) % stride + bytes >= stride) Check();
}

absl::Duration MemoryGuard::Check() {
  absl::MutexLock lock(mutex_);
  const size_t usable = Mark(MemoryBudget::kUsable);
  size_t resident = resident_();
  lowest_ = std::min(lowest_, resident);
  // Acting again can help only if memory has grown since.
  if (resident > usable && resident > lowest_ + limit_ / 256) lowest_ = resident = Relieve(0);
  return std::clamp(absl::Seconds((usable - std::min(resident, usable)) / kFastestGrowth),
                    absl::Milliseconds(1), absl::Milliseconds(250));
}

}  // namespace kiln
