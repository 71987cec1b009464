// Fetches memory into the cache a little at a time, while a product that waits for none runs. The
// CPU's own prefetcher starts only once the memory is needed. Not thread-safe.

#pragma once

#include <bit>
#include <cstdint>

#include "core/ops/interval.h"

namespace kiln {

class Lookahead {
 public:
  // Fetches `runs` runs of `floats` each, `pitch` apart, in about so many `steps`.
  Lookahead(const float* first, int64_t floats, int64_t runs, int64_t pitch, int64_t steps)
      : start_(std::bit_cast<uintptr_t>(first)),
        pitch_(pitch * sizeof(float)),
        lines_(DivideUp(floats * sizeof(float), kLine)),
        runs_(runs),
        pace_(DivideUp(lines_ * runs * kPaceUnit, steps)) {}

  // Always inlined, since a call would make its caller give up its vector registers.
  [[gnu::always_inline]] void Advance(int64_t steps) {
    for (due_ += steps * pace_; due_ >= kPaceUnit && runs_ > 0; due_ -= kPaceUnit) {
      __builtin_prefetch(std::bit_cast<const char*>(start_ + line_ * kLine), 0, 2);
      if (++line_ < lines_) continue;
      line_ = 0;
      start_ += pitch_;
      --runs_;
    }
  }

 private:
  static constexpr int64_t kLine = 64;
  // `pace_`, for one step, and `due_` count lines in so many parts.
  static constexpr int64_t kPaceUnit = 256;

  uintptr_t start_;
  uintptr_t pitch_;
  int64_t lines_;
  int64_t runs_;
  int64_t pace_;
  int64_t line_ = 0;
  int64_t due_ = 0;
};

}  // namespace kiln
