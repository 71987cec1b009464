#include "core/tensor/tensor.h"

#include <new>

namespace kiln {

Buffer AllocateBuffer(size_t bytes) {
  static constexpr std::align_val_t kCacheLine{64};
  return {static_cast<std::byte*>(::operator new(bytes, kCacheLine)),
          [](std::byte* data) { ::operator delete(data, kCacheLine); }};
}

}  // namespace kiln
