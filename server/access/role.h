// Who may make a call.

#pragma once

#include <cstdint>

namespace kiln {

enum class Role : uint8_t {
  kAnyone,  // Health, which needs no token.
  kCaller,
  kAdmin,
};

}  // namespace kiln
