// Bounds the calls that carry no tensors, such as health and admin calls.

#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "absl/status/statusor.h"
#include "server/access/role.h"

namespace kiln {

// Thread-safe. Each role has its own count, separate from inference, so a flood of one kind of call
// cannot lock out another. The Allowance must outlive its tickets.
class Allowance {
 public:
  static constexpr int kCallsPerRole = 256;

  struct Release {
    void operator()(std::atomic<int>* open) const { --*open; }
  };
  // Counts one call until it is destroyed.
  using Ticket = std::unique_ptr<std::atomic<int>, Release>;

  // RESOURCE_EXHAUSTED if the role already has kCallsPerRole calls open.
  absl::StatusOr<Ticket> Admit(Role role);

 private:
  std::array<std::atomic<int>, 3> open_ = {};
};

}  // namespace kiln
