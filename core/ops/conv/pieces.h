// Shares the pieces of one run between threads, and stops when nobody wants the result.

#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "core/ops/conv/geometry.h"
#include "core/ops/op.h"

namespace kiln {

// One thread's source of pieces. It yields a range of its own in order, so that neighbouring pieces
// find each other's data in the cache, and then helps with what is left of the other ranges: cores
// are not equally fast.
class PieceQueue {
 public:
  struct alignas(64) Range {
    std::atomic<int64_t> next;
    int64_t end;
  };

  PieceQueue(std::span<Range> ranges, size_t own, const Context& context)
      : ranges_(ranges), own_(own), context_(context) {}

  // Nothing once all are taken, or `context.proceed` fails.
  std::optional<int64_t> Next();

  // Whether `context.proceed` still succeeds. Ask during a long piece.
  bool Proceed();

  // The failure of `context.proceed`, if there was one.
  const absl::Status& status() const { return status_; }

 private:
  const std::span<Range> ranges_;
  const size_t own_;
  const Context& context_;
  size_t emptied_ = 0;
  absl::Status status_;
};

// How many threads `work`, in multiply-adds, is worth.
int ThreadsFor(double work, const Context& context);

// Calls `thread` on up to that many. Each must empty its queue. Between them they get each of [0,
// pieces) once.
absl::Status SharePieces(int64_t pieces, double work, const Context& context,
                         absl::FunctionRef<void(PieceQueue&)> thread);

// The same for work that keeps nothing from piece to piece: `compute` gets stretches of the `items`
// of each sample.
absl::Status ShareStretches(int64_t samples, int64_t items, double work_per_item,
                            const Context& context,
                            absl::FunctionRef<void(int64_t sample, Interval items)> compute);

// Loading or storing an element takes about as long as this many of a matrix product's
// multiply-adds.
inline constexpr double kWorkPerElement = 8;

}  // namespace kiln
