#include "core/engine/admission.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "core/errors/refusal.h"

namespace kiln {
namespace {

absl::Status Full(std::string_view reason, std::string_view what, std::string_view flag,
                  size_t value) {
  return Refusal(reason, absl::ResourceExhaustedError(
                             absl::StrCat(what, ": ", flag, " is ", value, "; try again later")));
}

}  // namespace

Admission::Admission(const Limits& limits, absl::Duration calm) : limits_(limits), calm_(calm) {}

absl::StatusOr<Admission::Ticket> Admission::AdmitUnread(size_t connection) {
  // Counts the bytes that the transport buffers before the request is read.
  Claim claim{.bytes = std::min(limits_.look_ahead_bytes, limits_.admitted_bytes / 64),
              .connection = connection};
  absl::MutexLock lock(mutex_);
  const LastRequest& last = last_requests_[connection % last_requests_.size()];
  if (last.connection == connection && last.need.received_bytes > limits_.look_ahead_bytes) {
    const Claim guess{last.need.bytes, last.need.queue, connection};
    if (absl::Now() < overloaded_until_ || Check(guess).ok()) claim = guess;
  }
  return Issue(claim);
}

absl::StatusOr<Admission::Ticket> Admission::Admit(size_t bytes) {
  absl::MutexLock lock(mutex_);
  return Issue({.bytes = bytes});
}

absl::StatusOr<Admission::Ticket> Admission::Issue(const Claim& claim) {
  ABSL_RETURN_IF_ERROR(Judge(claim));
  Count(claim, 1);
  Ticket ticket;
  ticket.claim_ = {this, claim};
  return ticket;
}

absl::Status Admission::Check(const Claim& claim) const {
  if (claim.bytes > limits_.admitted_bytes) {
    return Refusal("admitted_bytes",
                   absl::ResourceExhaustedError(absl::StrCat(
                       "the request needs ", claim.bytes,
                       " bytes of memory, but --max-admitted-bytes is ", limits_.admitted_bytes)));
  }
  if (load_.requests >= limits_.admitted_requests) {
    return Full("admitted_requests", "the server is full", "--max-admitted-requests",
                limits_.admitted_requests);
  }
  if (claim.bytes > limits_.admitted_bytes - load_.bytes) {
    return Full("admitted_bytes", "the server is full", "--max-admitted-bytes",
                limits_.admitted_bytes);
  }
  const auto queue = claim.queue ? queues_.find(*claim.queue) : queues_.end();
  if (queue == queues_.end()) return absl::OkStatus();
  const Load& own = queue->second;
  const double share = limits_.model_share / 100.0;
  if (own.requests >= share * (limits_.admitted_requests - (queued_.requests - own.requests))) {
    return Full("model_share",
                absl::StrCat("the model has its share of --max-admitted-requests, ",
                             limits_.admitted_requests),
                "--max-model-share", limits_.model_share);
  }
  if (own.bytes + claim.bytes > share * (limits_.admitted_bytes - (queued_.bytes - own.bytes))) {
    return Full(
        "model_share",
        absl::StrCat("the model has its share of --max-admitted-bytes, ", limits_.admitted_bytes),
        "--max-model-share", limits_.model_share);
  }
  return absl::OkStatus();
}

absl::Status Admission::Judge(const Claim& claim) {
  absl::Status status = Check(claim);
  if (!status.ok() && claim.bytes <= limits_.admitted_bytes)
    overloaded_until_ = absl::Now() + calm_;
  return status;
}

void Admission::Count(const Claim& claim, int sign) {
  const auto add = [&](Load& load) {
    load.requests += sign;
    load.bytes += sign * claim.bytes;
  };
  add(load_);
  if (!claim.queue) return;
  add(queued_);
  Load& own = queues_[*claim.queue];
  add(own);
  if (own.requests == 0) queues_.erase(*claim.queue);
}

Admission::Load Admission::load() const {
  absl::MutexLock lock(mutex_);
  return load_;
}

absl::Status Admission::Ticket::Reserve(const Need& need) {
  Admission& admission = *claim_;
  Claim& held = claim_.get_deleter();
  const Claim wanted{need.bytes, need.queue};
  absl::MutexLock lock(admission.mutex_);
  // Remembering a request that can never be admitted would lock its connection out for good.
  if (held.connection && need.bytes <= admission.limits_.admitted_bytes) {
    admission.last_requests_[*held.connection % admission.last_requests_.size()] = {
        *held.connection, need};
  }
  // If AdmitUnread() guessed right, the ticket already holds what is needed.
  if (held.queue == wanted.queue && held.bytes == wanted.bytes) return absl::OkStatus();
  admission.Count(held, -1);
  absl::Status status = admission.Judge(wanted);
  if (status.ok()) held = wanted;
  admission.Count(held, 1);
  return status;
}

void Admission::Ticket::Claim::operator()(Admission* admission) const {
  absl::MutexLock lock(admission->mutex_);
  admission->Count(*this, -1);
}

}  // namespace kiln
