// Assertions on absl::Status and absl::StatusOr.

#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <ostream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace kiln::test {

class StatusMatcher {
 public:
  using is_gtest_matcher = void;

  StatusMatcher(absl::StatusCode code, std::vector<std::string> parts)
      : code_(code), parts_(std::move(parts)) {}

  bool MatchAndExplain(const absl::Status& status, std::ostream* /*unused*/) const {
    return status.code() == code_ && std::ranges::all_of(parts_, [&](const std::string& part) {
             return status.message().find(part) != std::string::npos;
           });
  }
  template <typename T>
  bool MatchAndExplain(const absl::StatusOr<T>& result, std::ostream* out) const {
    if (out != nullptr) *out << "whose status is " << result.status();
    return MatchAndExplain(result.status(), out);
  }

  void DescribeTo(std::ostream* out) const {
    *out << "is " << code_;
    for (const std::string& part : parts_) *out << ", saying \"" << part << '"';
  }
  void DescribeNegationTo(std::ostream* out) const { DescribeTo(&(*out << "anything but: ")); }

 private:
  absl::StatusCode code_;
  std::vector<std::string> parts_;
};

inline StatusMatcher IsOk() { return {absl::StatusCode::kOk, {}}; }

// Matches a failure with this code whose message contains every one of `parts`.
template <typename... Parts>
StatusMatcher Fails(absl::StatusCode code, const Parts&... parts) {
  return {code, {std::string(parts)...}};
}

template <typename... Parts>
StatusMatcher IsInvalid(const Parts&... parts) {
  return Fails(absl::StatusCode::kInvalidArgument, parts...);
}

// The value. A failure ends the test with its message.
template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

}  // namespace kiln::test
