// Bounds the calls that carry no tensors, such as health and admin calls.

#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "absl/status/statusor.h"
#include "server/access/role.h"

namespace kiln {

// Thread-safe. Each role has its own count, apart from inference, so that no flood of one kind
// refuses another. It must outlive its tickets.
class Allowance {
 public:
  static constexpr int kCallsPerRole = 256;

  struct Release {
    void operator()(std::atomic<int>* open) const { --*open; }
  };
  // Counts one call until it is destroyed.
  using Ticket = std::unique_ptr<std::atomic<int>, Release>;

  // RESOURCE_EXHAUSTED if the role has as many calls open as it may.
  absl::StatusOr<Ticket> Admit(Role role);

 private:
  std::array<std::atomic<int>, 3> open_ = {};
};

}  // namespace kiln
