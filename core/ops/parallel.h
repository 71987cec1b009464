// How an op divides its work: between threads, and into blocks of a few fixed sizes.

#pragma once

#include <bit>
#include <cstdint>

#include "absl/functional/function_ref.h"

namespace kiln {

// Cuts [0, count) into at most `threads` ranges and calls `work` on each, one range a thread.
// Rethrows what `work` throws. Let a unit be worth waking a thread for: tens of microseconds.
void ParallelFor(int threads, int64_t count,
                 absl::FunctionRef<void(int64_t begin, int64_t end)> work);

// Calls `work(start, size)` over [begin, end) with sizes of `block`, then of falling powers of two.
// So however batches vary, an op compiles only a few primitives.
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
