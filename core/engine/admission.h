// Bounds the requests that the server holds at one time, by count and by bytes.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "core/resources/limits.h"
#include "core/resources/memory_budget.h"

namespace kiln {

// Thread-safe. Its refusals are RESOURCE_EXHAUSTED. It must outlive its tickets.
//
// A request holds memory for its inputs or outputs from admission until its reply has been sent. It
// holds scratch memory only while it runs, and waits for it. Admission keeps room for the largest
// scratch of any admitted request, so every one of them can run in the end.
//
// A queue may hold only a share of the capacity that the other queues are not using, so a flood on
// one leaves room for the rest.
class Admission {
 public:
  // What a request needs, which is known once it has been read.
  struct Need {
    size_t queue = 0;
    size_t bytes = 0;
    size_t scratch_bytes = 0;
  };

  // One request's slot and memory, released when the ticket is destroyed. Not thread-safe.
  class Ticket {
   public:
    // Replaces what the ticket holds. After a failure, it holds what it held before.
    absl::Status Reserve(const Need& need);
    // Like Reserve(), for a request that can stay unread. It never waits, and leaves asked() as it
    // is. Reading far ahead gains nothing, so it fails if the queue would hold over a third of the
    // memory.
    bool TryReserve(const Need& need);
    // Takes the scratch memory, if it is free.
    bool TryStart();
    // The request has been answered, so the ticket keeps at most `reply_bytes`.
    void Settle(size_t reply_bytes);

    // What Reserve() was last given, if that can ever be admitted.
    const std::optional<Need>& asked() const { return asked_; }

   private:
    friend class Admission;
    enum class Stage : uint8_t {
      kWaiting,
      kBlocked,  // It found too little scratch memory. Only one request is in this stage.
      kRunning,
      kOvertaking,  // It runs, and started ahead of a blocked request.
      kAnswered,
    };
    struct Claim {
      void operator()(Admission* admission) const;

      size_t bytes;
      size_t scratch_bytes;
      std::optional<size_t> queue;
      Stage stage;
    };

    absl::Status Replace(const Need& need, absl::Duration patience);

    std::unique_ptr<Admission, Claim> claim_{nullptr, Claim{}};
    std::optional<Need> asked_;
  };

  struct Load {
    size_t requests = 0;
    size_t bytes = 0;
  };

  // A caller can have its reply, and send its next request, before the transport reports that the
  // reply has left. So if only replies are in the way, a request waits up to `patience` for them.
  Admission(const Limits& limits, const ModelBytes& models,
            absl::Duration patience = absl::Milliseconds(50));

  // For a request whose Need is not known yet, and which takes `bytes` so far.
  absl::StatusOr<Ticket> Admit(size_t bytes);

  // With the scratch memory of the requests that are running.
  Load load() const;
  // The memory that is left for more requests.
  size_t free_bytes() const;
  const MemoryBudget& budget() const { return budget_; }

 private:
  using Claim = Ticket::Claim;
  using Stage = Ticket::Stage;

  struct QueueLoad : Load {
    size_t running_scratch = 0;
  };

  absl::Status CheckEverFits(size_t bytes) const;
  absl::Status CheckRoom(const Claim& claim) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Like CheckRoom(), after waiting for replies to leave if nothing else is admitted.
  absl::Status AwaitRoom(const Claim& claim, absl::Duration patience)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool MayStart(const Claim& claim) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The flag that bounds `room`, and its value.
  std::string NameBound(size_t room) const;
  // Adds `claim` to the counts, or with a `sign` of -1 takes it away.
  void Count(const Claim& claim, int sign) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Limits limits_;
  const MemoryBudget budget_;
  const absl::Duration patience_;
  mutable absl::Mutex mutex_;
  // Without scratch memory.
  Load held_ ABSL_GUARDED_BY(mutex_);
  // The part of `held_` that is assigned to queues: in total, and by queue.
  Load queued_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<size_t, QueueLoad> queues_ ABSL_GUARDED_BY(mutex_);
  size_t answered_ ABSL_GUARDED_BY(mutex_) = 0;
  bool awaiting_replies_ ABSL_GUARDED_BY(mutex_) = false;

  // The scratch memory that each unanswered request needs.
  absl::btree_multiset<size_t> scratches_ ABSL_GUARDED_BY(mutex_);
  // The scratch memory of all running requests.
  size_t running_ ABSL_GUARDED_BY(mutex_) = 0;
  // The part of `running_` that is in the stage kOvertaking.
  size_t overtaking_ ABSL_GUARDED_BY(mutex_) = 0;
  // The scratch memory of the request in the stage kBlocked, or 0.
  size_t blocked_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace kiln
