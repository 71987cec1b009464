// Reuses large buffers, so that a steady stream of requests takes no page faults.

#pragma once

#include <cstddef>
#include <memory>

#include "core/tensor/tensor.h"

namespace kiln {

// Thread-safe. A buffer returns to the pool when its last owner releases it, and may outlive the
// pool.
class BufferPool {
 public:
  // Keeps at most `max_idle_bytes` of unused buffers, and frees the least recently used first.
  explicit BufferPool(size_t max_idle_bytes);

  // Uninitialized, and starting on a cache line. Throws std::bad_alloc, as `new` does.
  Buffer Allocate(size_t bytes);
  Tensor Allocate(TensorSpec spec);

  size_t idle_bytes() const;
  // Returns the unused buffers to the system.
  void FreeIdle();

 private:
  class Shelf;
  std::shared_ptr<Shelf> shelf_;
};

}  // namespace kiln
