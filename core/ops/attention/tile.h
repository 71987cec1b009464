// The inner loop of attention. Thread-safe. It is a Highway kernel, on FP32.

#pragma once

#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "core/ops/dense/kernels.h"

namespace kiln::dense {

enum class Softmax : uint8_t {
  kPlain,
  kQuiet,         // e^x / (1 + sum e^x).
  kQuietShifted,  // The same, of x - max(x).
};

struct HeadRows {
  const float* data;
  int64_t pitch;
};

struct AttentionTile;

// The scores of some keys for all of a tile's queries, in units of log2.
struct ScoreBlock {
  const AttentionTile& tile;
  // [head_size, kPanel]: the queries along the vectors, times `tile.factor`, and padded with zeros.
  const float* queries;
  int64_t first_key;
  int64_t keys;
  float* scores;  // [keys, kPanel].
};

// Longer than any sequence.
inline constexpr int64_t kAnyDistance = int64_t{1} << 56;

// One head's attention for at most kPanel queries of one sequence.
struct AttentionTile {
  bool IsBanded() const { return behind < kAnyDistance || ahead < kAnyDistance; }

  int64_t head_size;
  int64_t queries;
  int64_t keys;
  HeadRows query;
  HeadRows key;
  HeadRows value;
  float* y;
  int64_t y_pitch;
  // Turns the product of a query and a key into a score in units of log2.
  float factor;
  // If set, fills a block with what is added to its scores.
  std::optional<absl::FunctionRef<void(const ScoreBlock&)>> bias;

  // Keys before `begin`, and from `end` on, are hidden from all the queries.
  int64_t begin;
  int64_t end;
  const uint8_t* padding;  // Null, or whether each key is hidden.
  const uint8_t* mask;     // Null, or the same as [queries, keys].
  bool masks_queries;      // Whether a query at a position of `padding` sees no key.
  // How far from a query a key that it sees may be.
  int64_t behind;
  int64_t ahead;
  int64_t first_query;  // Its position in the sequence.
  float min_float;
  Softmax softmax;

  float* scratch;  // Of AttentionScratchRows() * kPanel, on a cache line.
};
// So many keys have their scores at once.
inline constexpr int64_t kKeyBlock = 48;
constexpr int64_t AttentionScratchRows(int64_t head_size) { return 2 * head_size + kKeyBlock + 2; }

// A hidden key that gets no weight adds nothing, even if its value is not finite. Returns whether a
// hidden key would get any weight. Without a window or `masks_queries`, that leaves out the queries
// that have only padding in sight.
bool Attend(const AttentionTile& tile);

}  // namespace kiln::dense
