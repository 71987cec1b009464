// Bounds the calls that carry no tensors, such as health and admin calls.

#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <list>
#include <memory>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/access/role.h"

namespace kiln {

// Thread-safe. Each role has its own count, separate from inference, so a flood of one kind of call
// cannot lock out another. The Allowance must outlive its tickets.
//
// A caller that never sends its request locks nobody out either: when a role is full, a new call
// replaces the one that has waited longest for its request.
class Allowance {
 public:
  static constexpr size_t kCallsPerRole = 256;

  // Counts one call until it is destroyed.
  class Ticket {
   public:
    ~Ticket();

    // The request has arrived, so the call can no longer be replaced. Returns false if it has been.
    bool MarkRead();

   private:
    friend class Allowance;
    using List = std::list<Ticket*>;

    Allowance* allowance_ = nullptr;
    Role role_ = Role::kAnyone;
    std::function<void()> cancel_;
    // Null once the call has been replaced.
    List* list_ = nullptr;
    List::iterator position_;
  };

  // RESOURCE_EXHAUSTED if kCallsPerRole calls of the role are running. `cancel` ends the call if it
  // is replaced. It is called under a lock, and must not destroy a ticket.
  absl::StatusOr<std::unique_ptr<Ticket>> Admit(Role role, std::function<void()> cancel);

 private:
  struct Calls {
    // The oldest first.
    Ticket::List unread;
    Ticket::List running;
  };

  absl::Mutex mutex_;
  std::array<Calls, 3> by_role_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kiln
