#include "server/call/allowance.h"

#include "absl/strings/str_cat.h"
#include "core/errors/refusal.h"

namespace kiln {

absl::StatusOr<Allowance::Ticket> Allowance::Admit(Role role) {
  Ticket ticket(&open_[static_cast<int>(role)]);
  if (++*ticket <= kCallsPerRole) return ticket;
  return Refusal("allowance", absl::ResourceExhaustedError(absl::StrCat(
                                  kCallsPerRole, " calls of this kind are open; try again later")));
}

}  // namespace kiln
