// A status that says why the server turned down a request that may have been valid.

#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

namespace kiln {

inline constexpr std::string_view kRefusalPayload = "kiln/refusal";

// `reason` is a string literal; it becomes a metric's label.
inline absl::Status Refusal(std::string_view reason, absl::Status status) {
  status.SetPayload(kRefusalPayload, absl::Cord(reason));
  return status;
}

// How long a caller should wait before it repeats a request that was refused for overload.
inline constexpr int kRetryAfterMs = 100;
inline constexpr std::string_view kOverloadPayload = "kiln/overload";

// A refusal of a request that did not run, and that may succeed if it is sent again later.
inline absl::Status Overload(std::string_view reason, std::string_view why) {
  absl::Status status = absl::ResourceExhaustedError(absl::StrCat(why, "; try again later"));
  status.SetPayload(kOverloadPayload, {});
  return Refusal(reason, std::move(status));
}

inline bool IsOverload(const absl::Status& status) {
  return status.GetPayload(kOverloadPayload).has_value();
}

// Empty unless `status` is a refusal.
inline std::string RefusalReason(const absl::Status& status) {
  return std::string(status.GetPayload(kRefusalPayload).value_or(absl::Cord()));
}

}  // namespace kiln
