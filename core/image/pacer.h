// Asks whether a photo is still wanted, about once a millisecond.

#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace kiln {

// Not thread-safe. It borrows `proceed`.
class ImagePacer {
 public:
  explicit ImagePacer(absl::FunctionRef<absl::Status()> proceed) : proceed_(proceed) {}

  // Counts work that takes roughly `nanoseconds`. An error is that of `proceed`.
  absl::Status Spend(int64_t nanoseconds) {
    spent_ += nanoseconds;
    if (spent_ < 1'000'000) return absl::OkStatus();
    spent_ = 0;
    return proceed_();
  }

 private:
  absl::FunctionRef<absl::Status()> proceed_;
  int64_t spent_ = 0;
};

}  // namespace kiln
