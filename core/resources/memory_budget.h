// The one budget of memory that models, requests, caches and the transport's buffers share.
//
// Models and requests are counted against it before they take memory. The caches and the bodies
// that are still arriving use what those two leave, and MemoryGuard takes it back from them.

#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>

#include "core/resources/limits.h"

namespace kiln {

// Thread-safe.
struct ModelBytes {
  // Of the loaded models and the training runs.
  std::atomic<size_t> held = 0;
  // What the loads in progress may take.
  std::atomic<size_t> loading = 0;
};

// Thread-safe. It borrows `models`.
class MemoryBudget {
 public:
  // The part of --max-memory-bytes that the process may fill.
  static constexpr double kUsable = 0.8;
  // The part, beyond kUsable, for the scratch memory of borrowed workers. No request is refused or
  // delayed for it, and it is too little to reach the mark at which MemoryGuard sheds load.
  static constexpr double kForBorrowedWorkers = 1.0 / 64;

  MemoryBudget(const Limits& limits, const ModelBytes& models)
      : models_(models),
        most_(limits.admitted_bytes),
        least_(std::min(most_, limits.memory_bytes / 32)),
        shared_(static_cast<size_t>(kUsable * limits.memory_bytes) -
                std::min(kProgramBytes, limits.memory_bytes / 4)) {}

  // The memory that all admitted requests may take now.
  size_t ForRequests() const { return Beside(models_.held + models_.loading); }
  // The same, once the loads in progress have ended.
  size_t ForRequestsAtBest() const { return Beside(models_.held); }

  // How far the models pass the budget, which a raised --max-model-bytes allows.
  size_t Excess() const { return std::max(models_.held + least_, shared_) - shared_; }

 private:
  // The code, the threads' stacks and the libraries' own state.
  static constexpr size_t kProgramBytes = 48 << 20;

  size_t Beside(size_t models) const {
    return std::clamp(shared_ - std::min(models, shared_), least_, most_);
  }

  const ModelBytes& models_;
  const size_t most_;
  const size_t least_;
  const size_t shared_;
};

}  // namespace kiln
