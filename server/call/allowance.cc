#include "server/call/allowance.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/errors/refusal.h"

namespace kiln {

absl::StatusOr<std::unique_ptr<Allowance::Ticket>> Allowance::Admit(Role role,
                                                                    std::function<void()> cancel) {
  absl::MutexLock lock(mutex_);
  Calls& calls = by_role_[static_cast<int>(role)];
  if (calls.running.size() == kCallsPerRole) {
    return Refusal("allowance",
                   absl::ResourceExhaustedError(absl::StrCat(
                       kCallsPerRole, " calls of this kind are running; try again later")));
  }
  if (calls.running.size() + calls.unread.size() == kCallsPerRole) {
    Ticket& oldest = *calls.unread.front();
    calls.unread.pop_front();
    oldest.list_ = nullptr;
    oldest.cancel_();
  }
  auto ticket = std::make_unique<Ticket>();
  ticket->allowance_ = this;
  ticket->role_ = role;
  ticket->cancel_ = std::move(cancel);
  ticket->list_ = &calls.unread;
  ticket->position_ = calls.unread.insert(calls.unread.end(), ticket.get());
  return ticket;
}

bool Allowance::Ticket::MarkRead() {
  absl::MutexLock lock(allowance_->mutex_);
  if (list_ == nullptr) return false;
  List& running = allowance_->by_role_[static_cast<int>(role_)].running;
  running.splice(running.end(), *std::exchange(list_, &running), position_);
  return true;
}

Allowance::Ticket::~Ticket() {
  absl::MutexLock lock(allowance_->mutex_);
  if (list_ != nullptr) list_->erase(position_);
}

}  // namespace kiln
