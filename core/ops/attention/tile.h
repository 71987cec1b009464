// The inner loop of attention. Thread-safe. It is a Highway kernel, on FP32.

#pragma once

#include <cstdint>

#include "core/ops/dense/kernels.h"

namespace kiln::dense {

enum class Softmax : uint8_t {
  kPlain,
  kQuiet,         // e^x / (1 + sum e^x).
  kQuietShifted,  // The same, of x - max(x).
};

// One head's attention for at most kPanel queries of one sequence.
struct AttentionTile {
  int64_t head_size;
  int64_t queries;
  int64_t keys;
  const float* query;
  const float* key;
  const float* value;
  int64_t pitch;  // Of those three.
  float* y;
  int64_t y_pitch;

  // Keys before `begin`, and from `end` on, are hidden from all the queries.
  int64_t begin;
  int64_t end;
  const uint8_t* padding;  // Null, or whether each key is hidden.
  const uint8_t* mask;     // Null, or the same as [queries, keys].
  bool causal;
  int64_t first_query;  // Its position in the sequence.
  float min_float;
  Softmax softmax;

  float* scratch;  // Of AttentionScratchRows() * kPanel, on a cache line.
};
// So many keys have their scores at once.
inline constexpr int64_t kKeyBlock = 48;
constexpr int64_t AttentionScratchRows(int64_t head_size) { return 2 * head_size + kKeyBlock + 2; }

// A hidden key that gets no weight adds nothing, even if its value is not finite. Returns whether a
// hidden key would get any weight from a query that, but for `mask`, sees some other.
bool Attend(const AttentionTile& tile);

}  // namespace kiln::dense
