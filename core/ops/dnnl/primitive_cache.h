// The oneDNN primitives that have been compiled. Needs none of oneDNN's headers.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "core/ops/lru_cache.h"

namespace kiln {

class Primitive;

// Thread-safe. It stands in for oneDNN's own cache, which counts entries however large they are,
// and which making one of these turns off.
class PrimitiveCache {
 public:
  // A string literal for the kind of primitive, and every number that went into describing it.
  using Key = std::pair<std::string_view, absl::InlinedVector<int64_t, 12>>;

  explicit PrimitiveCache(size_t max_bytes);

  // The primitive for `key`, from `compile` if it is not here. Whatever `compile` describes is
  // planned for one thread: ops divide their work themselves, with ParallelFor().
  std::shared_ptr<const Primitive> Get(const Key& key, absl::FunctionRef<Primitive()> compile);

  size_t bytes() const { return cache_.bytes(); }
  void Free(size_t bytes) { cache_.Free(bytes); }

 private:
  LruCache<Key, Primitive> cache_;
};

// oneDNN's version, and the widest instruction set that it will use here, such as "avx2".
std::string DnnlVersion();
std::string DnnlInstructionSet();

}  // namespace kiln
