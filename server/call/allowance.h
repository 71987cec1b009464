// Bounds the calls that carry no tensors, such as health and admin calls.

#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <functional>
#include <list>
#include <memory>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "server/access/role.h"

namespace kiln {

// Thread-safe. Each role has its own count, separate from inference, so a flood of one kind of call
// cannot lock out another. The Allowance must outlive its tickets.
//
// A caller that never sends its request locks nobody out either: when many calls of a role wait for
// their requests, a new call cancels those that have waited longest.
class Allowance {
 public:
  // The most that may run, and the most that may have waited longer than kGrace.
  static constexpr size_t kCallsPerRole = 256;
  // In a burst, a request may take this long to be read through no fault of its caller.
  static constexpr std::chrono::seconds kGrace{1};

  // Counts one call until it is destroyed.
  class Ticket {
   public:
    ~Ticket();

    // The request has arrived, so the call can no longer be replaced. CANCELLED if it has been,
    // and RESOURCE_EXHAUSTED if kCallsPerRole calls of its role are running.
    absl::Status MarkRead();

   private:
    friend class Allowance;
    using List = std::list<Ticket*>;

    Allowance* allowance_ = nullptr;
    Role role_ = Role::kAnyone;
    const std::chrono::steady_clock::time_point arrived_ = std::chrono::steady_clock::now();
    std::function<void()> cancel_;
    // Null once the call has been replaced.
    List* list_ = nullptr;
    List::iterator position_;
  };

  // `cancel` ends the call if it is replaced. It is called under a lock, and must not destroy a
  // ticket.
  std::unique_ptr<Ticket> Admit(Role role, std::function<void()> cancel);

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
