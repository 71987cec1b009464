// Ranges of indices, and cutting them into pieces. Plain values.

#pragma once

#include <algorithm>
#include <cstdint>

namespace kiln {

// The half-open range [begin, end).
struct Interval {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool empty() const { return end <= begin; }
};

// The `index`th piece of [0, count), cut into pieces of `size`.
inline Interval Piece(int64_t index, int64_t size, int64_t count) {
  return {index * size, std::min(count, (index + 1) * size)};
}

// `unit` is positive.
constexpr int64_t DivideUp(int64_t count, int64_t unit) {
  return count / unit + (count % unit > 0 ? 1 : 0);
}
constexpr int64_t RoundUp(int64_t count, int64_t unit) { return DivideUp(count, unit) * unit; }

}  // namespace kiln
