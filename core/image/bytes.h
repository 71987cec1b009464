// Numbers in a file's bytes.

#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace kiln {

// The unsigned number that `bytes`, at most 8 of them, spell.
inline uint64_t ReadUnsigned(std::string_view bytes, bool big_endian = true) {
  uint64_t value = 0;
  for (size_t i = 0; i < bytes.size(); ++i) {
    value = value << 8 | static_cast<uint8_t>(bytes[big_endian ? i : bytes.size() - 1 - i]);
  }
  return value;
}

}  // namespace kiln
