// The caches that requests share: buffers, compiled kernels and packed weights.

#pragma once

#include <cstdint>
#include <string>
#include <tuple>

#include "core/ops/dnnl/primitive_cache.h"
#include "core/ops/lru_cache.h"
#include "core/ops/module.h"
#include "core/resources/limits.h"
#include "core/tensor/buffer_pool.h"

namespace kiln {

// Thread-safe.
struct Caches {
  // The model version's serial number (0 without hosted weights), the weights' path, and the
  // serialized op.
  using ModuleKey = std::tuple<uint64_t, std::string, std::string>;

  explicit Caches(const Limits& limits)
      : buffers(limits.idle_buffer_bytes),
        primitives(limits.primitive_cache_bytes),
        modules(limits.module_cache_bytes) {}

  BufferPool buffers;
  PrimitiveCache primitives;
  LruCache<ModuleKey, Module> modules;
};

}  // namespace kiln
