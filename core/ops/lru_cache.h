// A least-recently-used cache, bounded by the total bytes of its entries rather than by their
// count.

#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <list>
#include <memory>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"

namespace kiln {

// Thread-safe. An evicted value lives on while someone holds it.
template <typename Key, typename Value>
class LruCache {
 public:
  using Handle = std::shared_ptr<const Value>;

  explicit LruCache(size_t capacity) : capacity_(capacity) {}

  // Null if there is none.
  Handle Find(const Key& key) {
    absl::MutexLock lock(mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  // Returns the value to use: `value`, or the one that another thread inserted first. A value
  // larger than the whole cache is not kept.
  Handle Insert(const Key& key, Handle value, size_t bytes) {
    if (bytes > capacity_) return value;
    std::list<Entry> evicted;  // Destroyed after the lock is released.
    absl::MutexLock lock(mutex_);
    const auto [slot, added] = index_.try_emplace(key);
    if (!added) return slot->second->value;
    slot->second = entries_.insert(entries_.begin(), {key, value, bytes});
    bytes_ += bytes;
    while (bytes_ > capacity_) Evict(std::prev(entries_.end()), evicted);
    return value;
  }

  // Drops the entries whose keys satisfy `unwanted`.
  template <typename Predicate>
  void EraseIf(Predicate unwanted) {
    std::list<Entry> evicted;
    absl::MutexLock lock(mutex_);
    for (auto next = entries_.begin(); next != entries_.end();) {
      if (const auto entry = next++; unwanted(entry->key)) Evict(entry, evicted);
    }
  }

  // Drops the least recently used entries until at least `bytes` are gone, or all are.
  void Free(size_t bytes) {
    std::list<Entry> evicted;
    absl::MutexLock lock(mutex_);
    const size_t kept = bytes_ - std::min(bytes, bytes_);
    while (bytes_ > kept) Evict(std::prev(entries_.end()), evicted);
  }

  size_t bytes() const {
    absl::MutexLock lock(mutex_);
    return bytes_;
  }

 private:
  struct Entry {
    Key key;
    Handle value;
    size_t bytes;
  };

  void Evict(std::list<Entry>::iterator entry, std::list<Entry>& evicted)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    bytes_ -= entry->bytes;
    index_.erase(entry->key);
    evicted.splice(evicted.end(), entries_, entry);
  }

  const size_t capacity_;
  mutable absl::Mutex mutex_;
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);  // Most recently used first.
  absl::flat_hash_map<Key, typename std::list<Entry>::iterator> index_ ABSL_GUARDED_BY(mutex_);
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace kiln
