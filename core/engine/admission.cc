#include "core/engine/admission.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/refusal.h"

namespace kiln {
namespace {

size_t Less(size_t bytes, size_t taken) { return bytes - std::min(taken, bytes); }

}  // namespace

Admission::Admission(const Limits& limits, const ModelBytes& models, absl::Duration patience)
    : limits_(limits), budget_(limits, models), patience_(patience) {}

absl::StatusOr<Admission::Ticket> Admission::Admit(size_t bytes) {
  ABSL_RETURN_IF_ERROR(CheckEverFits(bytes));
  const Claim claim{.bytes = bytes};
  absl::MutexLock lock(mutex_);
  ABSL_RETURN_IF_ERROR(AwaitRoom(claim, patience_));
  Count(claim, 1);
  Ticket ticket;
  ticket.claim_ = {this, claim};
  return ticket;
}

std::string Admission::NameBound(size_t room) const {
  if (room == limits_.admitted_bytes) return absl::StrCat("--max-admitted-bytes is ", room);
  return absl::StrCat("--max-memory-bytes is ", limits_.memory_bytes,
                      ", of which the models leave ", room, " for requests");
}

absl::Status Admission::CheckEverFits(size_t bytes) const {
  const size_t room = budget_.ForRequestsAtBest();
  if (bytes <= room) return absl::OkStatus();
  return Refusal("admitted_bytes",
                 absl::ResourceExhaustedError(absl::StrCat(
                     "the request needs ", bytes, " bytes of memory, but ", NameBound(room))));
}

absl::Status Admission::CheckRoom(const Claim& claim) const {
  if (held_.requests >= limits_.admitted_requests) {
    return Overload(
        "admitted_requests",
        absl::StrCat("the server is full: --max-admitted-requests is ", limits_.admitted_requests));
  }
  const size_t room = budget_.ForRequests();
  const size_t largest =
      std::max(claim.scratch_bytes, scratches_.empty() ? 0 : *scratches_.rbegin());
  const size_t scratch = std::max(running_, overtaking_ + largest);
  if (held_.bytes + claim.bytes + scratch > room) {
    return Overload("admitted_bytes", "the server is full: " + NameBound(room));
  }
  const auto queue = claim.queue ? queues_.find(*claim.queue) : queues_.end();
  if (queue == queues_.end()) return absl::OkStatus();
  const Load& own = queue->second;
  const double share = limits_.model_share / 100.0;
  const auto refuse = [&](std::string_view what, std::string_view bound) {
    return Overload("model_share",
                    absl::StrCat("the model has its share of the server's ", what, ": ", bound,
                                 ", and --max-model-share is ", limits_.model_share));
  };
  if (own.requests >= share * (limits_.admitted_requests - (queued_.requests - own.requests))) {
    return refuse("requests",
                  absl::StrCat("--max-admitted-requests is ", limits_.admitted_requests));
  }
  if (own.bytes + claim.bytes > share * Less(room, scratch + queued_.bytes - own.bytes)) {
    return refuse("memory", NameBound(room));
  }
  return absl::OkStatus();
}

absl::Status Admission::AwaitRoom(const Claim& claim, absl::Duration patience) {
  absl::Status status = CheckRoom(claim);
  // One waiter at most, since a caller that never reads its reply would hold up all the others.
  if (status.ok() || answered_ == 0 || answered_ < held_.requests || awaiting_replies_) {
    return status;
  }
  const auto has_room = [&] {
    mutex_.AssertHeld();
    return answered_ == 0 || CheckRoom(claim).ok();
  };
  awaiting_replies_ = true;
  mutex_.AwaitWithTimeout(absl::Condition(&has_room), patience);
  awaiting_replies_ = false;
  return CheckRoom(claim);
}

bool Admission::MayStart(const Claim& claim) const {
  if (running_ == 0) return true;
  const size_t room = budget_.ForRequests();
  const size_t free = Less(room, held_.bytes + running_);
  // A queue's first request may take all that is free, and so may one that has waited for all the
  // earlier ones. The rest leave some for other queues.
  const size_t own = queues_.at(*claim.queue).running_scratch;
  const bool waited = claim.stage == Stage::kBlocked && running_ == overtaking_;
  const double share = own == 0 || waited ? 1 : limits_.model_share / 100.0;
  if (own + claim.scratch_bytes > share * (own + free)) return false;
  // A request may start ahead of the blocked one only if it leaves the memory that that one needs.
  const bool overtakes = blocked_ > 0 && claim.stage != Stage::kBlocked;
  return !overtakes || held_.bytes + overtaking_ + blocked_ + claim.scratch_bytes <= room;
}

void Admission::Count(const Claim& claim, int sign) {
  const auto add = [&](Load& load) {
    load.requests += sign;
    load.bytes += sign * claim.bytes;
  };
  const size_t scratch = sign * claim.scratch_bytes;
  const bool runs = claim.stage == Stage::kRunning || claim.stage == Stage::kOvertaking;
  add(held_);
  if (claim.stage == Stage::kAnswered) answered_ += sign;
  if (claim.queue) {
    add(queued_);
    QueueLoad& own = queues_[*claim.queue];
    add(own);
    if (runs) own.running_scratch += scratch;
    if (own.requests == 0) queues_.erase(*claim.queue);
  }
  if (claim.scratch_bytes == 0) return;
  if (sign > 0) {
    scratches_.insert(claim.scratch_bytes);
  } else {
    scratches_.erase(scratches_.find(claim.scratch_bytes));
  }
  if (claim.stage == Stage::kBlocked) blocked_ += scratch;
  if (runs) running_ += scratch;
  if (claim.stage == Stage::kOvertaking) overtaking_ += scratch;
}

Admission::Load Admission::load() const {
  absl::MutexLock lock(mutex_);
  return {held_.requests, held_.bytes + running_};
}

size_t Admission::free_bytes() const { return Less(budget_.ForRequests(), load().bytes); }

absl::Status Admission::Ticket::Reserve(const Need& need) {
  ABSL_RETURN_IF_ERROR(claim_->CheckEverFits(need.bytes + need.scratch_bytes));
  asked_ = need;
  return Replace(need, claim_->patience_);
}

bool Admission::Ticket::TryReserve(const Need& need) {
  Admission& admission = *claim_;
  absl::ReleasableMutexLock lock(admission.mutex_);
  const auto queue = admission.queues_.find(need.queue);
  if (queue != admission.queues_.end() &&
      queue->second.bytes + need.bytes > admission.budget_.ForRequests() / 3) {
    return false;
  }
  lock.Release();
  return Replace(need, absl::ZeroDuration()).ok();
}

absl::Status Admission::Ticket::Replace(const Need& need, absl::Duration patience) {
  Admission& admission = *claim_;
  Claim& held = claim_.get_deleter();
  // What TryReserve() got is kept, even if requests that came since would now be in the way.
  if (held.queue == need.queue && held.bytes == need.bytes &&
      held.scratch_bytes == need.scratch_bytes) {
    return absl::OkStatus();
  }
  const Claim wanted{need.bytes, need.scratch_bytes, need.queue};
  absl::MutexLock lock(admission.mutex_);
  admission.Count(held, -1);
  absl::Status status = admission.AwaitRoom(wanted, patience);
  if (status.ok()) held = wanted;
  admission.Count(held, 1);
  return status;
}

bool Admission::Ticket::TryStart() {
  Claim& held = claim_.get_deleter();
  if (held.scratch_bytes == 0) return true;
  Admission& admission = *claim_;
  absl::MutexLock lock(admission.mutex_);
  const bool starts = admission.MayStart(held);
  admission.Count(held, -1);
  const bool first = admission.blocked_ == 0;
  if (starts) {
    held.stage = first ? Stage::kRunning : Stage::kOvertaking;
  } else if (first) {
    held.stage = Stage::kBlocked;
  }
  admission.Count(held, 1);
  return starts;
}

void Admission::Ticket::Settle(size_t reply_bytes) {
  Claim& held = claim_.get_deleter();
  absl::MutexLock lock(claim_->mutex_);
  claim_->Count(held, -1);
  held = {std::min(held.bytes, reply_bytes), 0, held.queue, Stage::kAnswered};
  claim_->Count(held, 1);
}

void Admission::Ticket::Claim::operator()(Admission* admission) const {
  absl::MutexLock lock(admission->mutex_);
  admission->Count(*this, -1);
}

}  // namespace kiln
