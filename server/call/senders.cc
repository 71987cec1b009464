#include "server/call/senders.h"

#include <algorithm>

namespace kiln {

size_t Senders::AllowanceAfter(size_t body_bytes) const {
  return body_bytes <= look_ahead_bytes_ ? 0 : std::min(2 * body_bytes, request_bytes_);
}

void Senders::Note(size_t connection, size_t body_bytes, const std::optional<Admission::Need>& need,
                   Clock::time_point now) {
  constexpr size_t kMostSenders = 4096;
  absl::MutexLock lock(mutex_);
  // Each connection that is still in use is learned again from its next request.
  if (senders_.size() == kMostSenders && !senders_.contains(connection)) senders_.clear();
  Sender& sender = senders_[connection];
  if (body_bytes <= look_ahead_bytes_) {
    sender.small_until = now + kMemory;
  } else {
    sender.large_until = now + kMemory;
    sender.after_large = {AllowanceAfter(body_bytes), need};
  }
}

Senders::Guess Senders::GuessNext(size_t connection, Clock::time_point now) const {
  absl::MutexLock lock(mutex_);
  const auto found = senders_.find(connection);
  if (found == senders_.end()) return {request_bytes_};
  const Sender& sender = found->second;
  const bool small = now < sender.small_until;
  if (now >= sender.large_until) return {small ? 0 : request_bytes_};
  return small ? Guess{sender.after_large.body_bytes} : sender.after_large;
}

}  // namespace kiln
