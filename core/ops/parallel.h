// How an op divides its work between threads, and stops when nobody wants the result.
//
// ThreadsFor() says how many threads are worth using. ParallelFor() gives the threads ranges of
// short units. SharePieces() is for long work, with state that a thread keeps between pieces.
//
// Context::threads varies with the server's load, so an op's result must depend neither on it nor
// on where ranges are cut. A sum that spans ranges is made in parts whose bounds follow from the
// shapes alone. No range may wait for another, since one thread may run them all.

#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <optional>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "core/ops/interval.h"
#include "core/ops/op.h"

namespace kiln {

// The least work that justifies waking a thread: some tens of microseconds. The last constant is
// for threads that take pieces from a queue, as in SharePieces().
inline constexpr double kElementsPerThread = 1 << 15;
inline constexpr double kMultiplyAddsPerThread = 1 << 20;
inline constexpr double kMultiplyAddsPerQueue = 2e6;

// Loading or storing an element takes about as long as this many of a matrix product's
// multiply-adds.
inline constexpr double kWorkPerElement = 8;

// How many of `threads` to use, so that each has at least `share` of the `work`. At least 1.
inline int ThreadsFor(double work, int threads, double share = kMultiplyAddsPerThread) {
  return static_cast<int>(std::clamp<double>(work / share, 1, threads));
}

// Splits [0, count) into ranges and calls `work` on each, on at most `threads` threads. A thread
// may get several ranges, but then none of under 32 units. Rethrows what `work` throws.
void ParallelFor(int threads, int64_t count,
                 absl::FunctionRef<void(int64_t begin, int64_t end)> work);

// Calls `context.proceed` a few times per millisecond of work. Each thread needs its own Pacer.
class Pacer {
 public:
  explicit Pacer(const Context& context) : context_(context) {}

  // Counts `multiplications` of upcoming work. Returns false if the thread should stop instead.
  bool Allows(int64_t multiplications) {
    since_asking_ += multiplications;
    if (since_asking_ < (1 << 23)) return true;
    since_asking_ = 0;
    return context_.proceed().ok();
  }

 private:
  const Context& context_;
  int64_t since_asking_ = 0;
};

// Hands out pieces of work to one thread. The thread first gets its own range in order, so that
// neighbouring pieces share cached data. It then takes what is left of the other threads' ranges,
// since cores are not equally fast.
class PieceQueue {
 public:
  struct alignas(64) Range {
    std::atomic<int64_t> next;
    int64_t end;
  };

  PieceQueue(std::span<Range> ranges, size_t own, const Context& context)
      : ranges_(ranges), own_(own), context_(context) {}

  // The next piece's index, or nullopt once all pieces are taken, `context.proceed` fails, or the
  // thread must leave the rest to the others.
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

// Calls `thread` on as many threads as `work`, measured in multiply-adds, justifies. Each call must
// empty its queue. Together, the queues yield each index in [0, pieces) once.
absl::Status SharePieces(int64_t pieces, double work, const Context& context,
                         absl::FunctionRef<void(PieceQueue&)> thread);

// Like SharePieces(), for work that keeps no state between pieces. Each sample has `items` items,
// and `compute` is called with consecutive ranges of them.
absl::Status ShareStretches(int64_t samples, int64_t items, double work_per_item,
                            const Context& context,
                            absl::FunctionRef<void(int64_t sample, Interval items)> compute);

// Calls `work(start, size)` over [begin, end), first with sizes of `block` and then with decreasing
// powers of two. An op therefore compiles only a few primitives, however the batch size varies.
template <typename Work>
void ForEachBlock(int64_t begin, int64_t end, int64_t block, Work work) {
  while (begin < end) {
    const int64_t left = end - begin;
    const auto size = left >= block ? block : static_cast<int64_t>(std::bit_floor<uint64_t>(left));
    work(begin, size);
    begin += size;
  }
}

}  // namespace kiln
