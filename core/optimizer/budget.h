// The memory and the threads that one call on a run may use.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "core/ops/op.h"

namespace kiln::train {

// Not thread-safe.
struct Budget {
  // Fails if a response may not hold that many bytes.
  absl::Status CheckOutput(size_t bytes) const;

  // Calls `work` on [0, size) of each item in order, in pieces that start at multiples of kPiece.
  // Releases the worker every few milliseconds, so that no request waits for a whole step.
  void ForEachPiece(
      std::span<const int64_t> sizes,
      absl::FunctionRef<void(size_t item, int64_t begin, int64_t end, int threads)> work) const;

  static constexpr int64_t kPiece = 1 << 20;

  BufferPool& buffers;
  // Runs its argument on a worker, and waits for it.
  std::function<void(absl::FunctionRef<void(Context&)>)> compute;
  // The most threads that `compute` gives.
  int threads = 1;
  // Each sets a total of reserved bytes, and fails if there is no room. `reserve` is for this call,
  // not counting its request, until it is answered. `hold` is for the run, from now on.
  std::function<absl::Status(size_t)> reserve = [](size_t) { return absl::OkStatus(); };
  std::function<absl::Status(size_t)> hold = [](size_t) { return absl::OkStatus(); };
  // Fails once nobody wants the answer.
  std::function<absl::Status()> proceed = absl::OkStatus;
  int rank = 8;
  size_t output_bytes = std::numeric_limits<size_t>::max();
  OpLimits op_limits = {};
};

}  // namespace kiln::train
