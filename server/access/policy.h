// Who may make which calls, and when.

#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "server/access/bearer_tokens.h"
#include "server/access/role.h"
#include "server/config/settings.h"

namespace kiln {

// Thread-safe.
class Policy {
 public:
  enum class Phase : uint8_t {
    // Every call is refused, since the repository is not open yet.
    kStarting,
    kOpen,
    // Only health checks are allowed.
    kClosing,
  };

  explicit Policy(const Settings& settings)
      : caller_tokens_(settings.token_file), admin_tokens_(settings.admin_token_file) {}

  // Reads the tokens' files.
  absl::Status Refresh();
  void Set(Phase phase) { phase_ = phase; }

  // Whether the server takes calls that need `role` at all just now.
  absl::Status CheckPhase(Role role) const;

  // CheckPhase(), and then whether such a call may be made with this value of the header
  // `authorization`.
  absl::Status Check(Role role, std::string_view authorization) const;

 private:
  BearerTokens caller_tokens_;
  BearerTokens admin_tokens_;
  std::atomic<Phase> phase_ = Phase::kStarting;
};

}  // namespace kiln
