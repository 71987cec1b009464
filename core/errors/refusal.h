// A status that says why the server turned down a request that may have been valid.

#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/cord.h"

namespace kiln {

inline constexpr std::string_view kRefusalPayload = "kiln/refusal";

// `reason` is a string literal; it becomes a metric's label.
inline absl::Status Refusal(std::string_view reason, absl::Status status) {
  status.SetPayload(kRefusalPayload, absl::Cord(reason));
  return status;
}

// Empty unless `status` is a refusal.
inline std::string RefusalReason(const absl::Status& status) {
  return std::string(status.GetPayload(kRefusalPayload).value_or(absl::Cord()));
}

}  // namespace kiln
