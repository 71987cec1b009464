#include "server/call/allowance.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/errors/refusal.h"

namespace kiln {

std::unique_ptr<Allowance::Ticket> Allowance::Admit(Role role, std::function<void()> cancel) {
  auto ticket = std::make_unique<Ticket>();
  absl::MutexLock lock(mutex_);
  Ticket::List& unread = by_role_[static_cast<int>(role)].unread;
  while (unread.size() >= kCallsPerRole && ticket->arrived_ - unread.front()->arrived_ > kGrace) {
    Ticket& oldest = *unread.front();
    unread.pop_front();
    oldest.list_ = nullptr;
    oldest.cancel_();
  }
  ticket->allowance_ = this;
  ticket->role_ = role;
  ticket->cancel_ = std::move(cancel);
  ticket->list_ = &unread;
  ticket->position_ = unread.insert(unread.end(), ticket.get());
  return ticket;
}

absl::Status Allowance::Ticket::MarkRead() {
  absl::MutexLock lock(allowance_->mutex_);
  if (list_ == nullptr)
    return absl::CancelledError("the call ended before its request had arrived");
  List& running = allowance_->by_role_[static_cast<int>(role_)].running;
  if (running.size() == kCallsPerRole) {
    return Overload("allowance", absl::StrCat(kCallsPerRole, " calls of this kind are running"));
  }
  running.splice(running.end(), *std::exchange(list_, &running), position_);
  return absl::OkStatus();
}

Allowance::Ticket::~Ticket() {
  absl::MutexLock lock(allowance_->mutex_);
  if (list_ != nullptr) list_->erase(position_);
}

}  // namespace kiln
