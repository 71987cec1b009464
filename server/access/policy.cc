#include "server/access/policy.h"

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "core/errors/quote.h"
#include "core/errors/refusal.h"

namespace kiln {

absl::Status Policy::Refresh() {
  absl::Status status = About("--token-file", caller_tokens_.Refresh());
  status.Update(About("--admin-token-file", admin_tokens_.Refresh()));
  return status;
}

absl::Status Policy::CheckPhase(Role role) const {
  const Phase phase = phase_;
  if (phase == Phase::kStarting) return absl::UnavailableError("the server is starting");
  if (phase == Phase::kOpen || role == Role::kAnyone) return absl::OkStatus();
  return Refusal("stopping", absl::UnavailableError("the server is stopping"));
}

absl::Status Policy::Check(Role role, std::string_view authorization) const {
  ABSL_RETURN_IF_ERROR(CheckPhase(role));
  if (role == Role::kAnyone) return absl::OkStatus();
  if (role == Role::kCaller && !caller_tokens_.enabled()) return absl::OkStatus();

  const auto denied = [](std::string_view why) {
    return Refusal("permission_denied", absl::PermissionDeniedError(why));
  };
  const auto unknown = [](std::string_view why) {
    return Refusal("unauthenticated", absl::UnauthenticatedError(why));
  };
  if (role == Role::kAdmin && !admin_tokens_.enabled()) {
    return denied("admin calls are off, since the server has no --admin-token-file");
  }
  constexpr std::string_view kScheme = "Bearer ";
  if (!absl::StartsWithIgnoreCase(authorization, kScheme)) {
    return unknown("this call needs a token, in the header \"authorization: Bearer TOKEN\"");
  }
  const std::string_view token = absl::StripAsciiWhitespace(authorization.substr(kScheme.size()));
  if (role == Role::kCaller && caller_tokens_.Contain(token)) return absl::OkStatus();
  if (admin_tokens_.Contain(token)) return absl::OkStatus();
  return caller_tokens_.Contain(token) ? denied("this call needs the admin token")
                                       : unknown("the token is not one of the server's");
}

}  // namespace kiln
