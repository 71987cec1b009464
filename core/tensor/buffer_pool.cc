#include "core/tensor/buffer_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <deque>
#include <new>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"

namespace kiln {
namespace {

// Below this, malloc's own free lists do the job.
constexpr size_t kSmallestPooled = 64 << 10;

// Four size classes per power of two: similar requests share buffers and waste at most a fifth.
size_t SizeClass(size_t bytes) {
  const size_t step = std::bit_floor(bytes) / 4;
  return (bytes + step - 1) / step * step;
}

struct Unmap {
  size_t bytes;
  void operator()(std::byte* data) const { munmap(data, bytes); }
};
using Mapping = std::unique_ptr<std::byte, Unmap>;

// Mapped directly, so that freeing it returns the memory to the system.
Mapping Map(size_t bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) throw std::bad_alloc();
  madvise(data, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(data), Unmap{bytes}};
}

size_t SizeOf(const Mapping& mapping) { return mapping.get_deleter().bytes; }

}  // namespace

class BufferPool::Shelf {
 public:
  explicit Shelf(size_t capacity) : capacity_(capacity) {}

  // The most recently used mapping of this size, since it may still be in the CPU's cache; or null.
  Mapping Take(size_t bytes) {
    absl::MutexLock lock(mutex_);
    const auto found = std::ranges::find(idle_, bytes, SizeOf);
    if (found == idle_.end()) return {nullptr, Unmap{0}};
    Mapping mapping = std::move(*found);
    idle_.erase(found);
    bytes_ -= bytes;
    return mapping;
  }

  void Put(Mapping mapping) {
    if (SizeOf(mapping) > capacity_) return;
    std::vector<Mapping> evicted;  // Unmapped after the lock is released.
    absl::MutexLock lock(mutex_);
    bytes_ += SizeOf(mapping);
    idle_.push_front(std::move(mapping));
    while (bytes_ > capacity_) {
      bytes_ -= SizeOf(idle_.back());
      evicted.push_back(std::move(idle_.back()));
      idle_.pop_back();
    }
  }

  void Clear() {
    std::deque<Mapping> evicted;  // Unmapped after the lock is released.
    absl::MutexLock lock(mutex_);
    evicted.swap(idle_);
    bytes_ = 0;
  }

  size_t bytes() const {
    absl::MutexLock lock(mutex_);
    return bytes_;
  }

 private:
  const size_t capacity_;
  mutable absl::Mutex mutex_;
  std::deque<Mapping> idle_ ABSL_GUARDED_BY(mutex_);  // Newest first.
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

BufferPool::BufferPool(size_t max_idle_bytes) : shelf_(std::make_shared<Shelf>(max_idle_bytes)) {}

Buffer BufferPool::Allocate(size_t bytes) {
  if (bytes < kSmallestPooled) return AllocateBuffer(bytes);
  const size_t size = SizeClass(bytes);
  Mapping mapping = shelf_->Take(size);
  if (mapping == nullptr) mapping = Map(size);
  return {mapping.release(),
          [shelf = shelf_, size](std::byte* data) { shelf->Put({data, Unmap{size}}); }};
}

Tensor BufferPool::Allocate(TensorSpec spec) {
  Buffer data = Allocate(spec.bytes());
  return {std::move(spec), std::move(data)};
}

size_t BufferPool::idle_bytes() const { return shelf_->bytes(); }

void BufferPool::FreeIdle() { shelf_->Clear(); }

}  // namespace kiln
