#include "server/call/held_calls.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/errors/refusal.h"

namespace kiln {

void HeldCalls::Hold(const std::shared_ptr<Holder>& holder, const Place& place,
                     Clock::time_point now) {
  absl::ReleasableMutexLock lock(mutex_);
  const bool first = std::ranges::none_of(
      entries_, [&](const Entry& entry) { return entry.place.queue == place.queue; });
  const bool reserved = first && holder->TryReserve();
  if (!reserved && entries_.size() < most_) return entries_.push_back({holder, place, now});
  lock.Release();
  holder->Release(reserved);
}

void HeldCalls::Shed(const absl::Status& why) {
  absl::ReleasableMutexLock lock(mutex_);
  const std::list<Entry> shed = std::exchange(entries_, {});
  lock.Release();
  for (const Entry& entry : shed) entry.holder->Abort(why);
}

void HeldCalls::Sweep(Clock::time_point now) {
  enum class Fate : uint8_t { kStays, kReserved, kUnreserved, kTooLate };
  struct Queue {
    bool moved = false;
    bool full = false;
  };
  absl::flat_hash_map<size_t, Queue> queues;
  absl::flat_hash_map<size_t, int> calls_by_connection;
  const auto decide = [&](Entry& entry) {
    if (entry.holder->IsGone()) return Fate::kUnreserved;
    Queue& queue = queues[entry.place.queue];
    queue.full = queue.full || !entry.holder->TryReserve();
    queue.moved = queue.moved || !queue.full;
    if (!queue.full) return Fate::kReserved;
    if (queue.moved) entry.moved = now;
    const bool late = now >= entry.place.latest;
    if (!late && now - entry.arrived < patience_) return Fate::kStays;
    if (entry.moved <= now - patience_ || calls_by_connection[entry.place.connection] > 1) {
      return Fate::kUnreserved;
    }
    return late ? Fate::kTooLate : Fate::kStays;
  };

  std::vector<std::pair<std::shared_ptr<Holder>, Fate>> leaving;
  {
    absl::MutexLock lock(mutex_);
    for (const Entry& entry : entries_) ++calls_by_connection[entry.place.connection];
    for (auto entry = entries_.begin(); entry != entries_.end();) {
      const Fate fate = decide(*entry);
      if (fate != Fate::kStays) leaving.emplace_back(std::move(entry->holder), fate);
      entry = fate == Fate::kStays ? std::next(entry) : entries_.erase(entry);
    }
  }
  for (const auto& [holder, fate] : leaving) {
    if (fate != Fate::kTooLate) {
      holder->Release(fate == Fate::kReserved);
      continue;
    }
    holder->Abort(Overload("admitted_bytes",
                           "half of the call's time passed while it waited to be read, since "
                           "large requests fill --max-admitted-bytes"));
  }
}

}  // namespace kiln
