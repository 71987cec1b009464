// The error for a request or a manifest that is wrong.

#pragma once

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace kiln {

// INVALID_ARGUMENT, with `parts` joined as its message.
template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

}  // namespace kiln
