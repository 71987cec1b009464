// Bounds the requests that the server holds at one time, by count and by bytes.

#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "core/resources/limits.h"

namespace kiln {

// Thread-safe. Its refusals are RESOURCE_EXHAUSTED. It must outlive its tickets.
//
// A queue may hold only a share of the capacity that the other queues are not using, so a flood on
// one leaves room for the rest. A request's queue and size are known only once it has been read,
// and reading is most of a large request's cost. So after a large request, the next on that
// connection is assumed to be the same, and a flood of them is refused unread. A small request has
// already arrived, so refusing it unread would save nothing. The assumption may be wrong, so it
// causes a refusal only during an overload, which starts when a request is refused without it.
class Admission {
 public:
  // What a request needs, which is known once it has been read.
  struct Need {
    size_t queue = 0;
    size_t received_bytes = 0;
    // The most memory that it will hold.
    size_t bytes = 0;
  };

  // One request's slot and memory, released when the ticket is destroyed. Not thread-safe.
  class Ticket {
   public:
    // After a failure, the ticket holds what it held before.
    absl::Status Reserve(const Need& need);

   private:
    friend class Admission;
    struct Claim {
      void operator()(Admission* admission) const;

      size_t bytes;
      std::optional<size_t> queue;
      std::optional<size_t> connection;
    };
    std::unique_ptr<Admission, Claim> claim_{nullptr, Claim{}};
  };

  struct Load {
    size_t requests = 0;
    size_t bytes = 0;
  };

  // An overload is over once nothing has been refused for `calm`.
  explicit Admission(const Limits& limits, absl::Duration calm = absl::Seconds(1));

  // For a request that has not been read. `connection` is a hash that identifies its connection.
  absl::StatusOr<Ticket> AdmitUnread(size_t connection);

  // For a request that has been read, or an open stream.
  absl::StatusOr<Ticket> Admit(size_t bytes);

  Load load() const;

 private:
  using Claim = Ticket::Claim;

  struct LastRequest {
    size_t connection = 0;
    Need need;
  };

  absl::StatusOr<Ticket> Issue(const Claim& claim) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Check(const Claim& claim) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Like Check(), and takes a refusal as a sign of overload.
  absl::Status Judge(const Claim& claim) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Adds `claim` to the loads, or with a `sign` of -1 takes it away.
  void Count(const Claim& claim, int sign) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Limits limits_;
  const absl::Duration calm_;
  mutable absl::Mutex mutex_;
  Load load_ ABSL_GUARDED_BY(mutex_);
  // The part of `load_` that is assigned to queues: in total, and by queue.
  Load queued_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<size_t, Load> queues_ ABSL_GUARDED_BY(mutex_);
  absl::Time overloaded_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  // Indexed by the connection's hash. On a collision, the later request overwrites the earlier.
  std::array<LastRequest, 4096> last_requests_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln
