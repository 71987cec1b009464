// Where each sequence lies among the rows of attention's tensors, packed or not.

#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "core/tensor/named.h"

namespace kiln::dense {

struct Sequence {
  // Its first rows, and how many it has.
  int64_t first_query;
  int64_t first_key;
  int64_t queries;
  int64_t keys;
  // The position of its first query and of its first key.
  int64_t start = 0;
  // Its keys but for the padding at either end.
  int64_t begin = 0;
  int64_t end = keys;
  bool padded = false;
  // A task is a head's tile of queries.
  int64_t first_task = 0;
};

// `queries` and `keys` are those of each sequence or, if `inputs` has `lengths`, of them all.
absl::StatusOr<std::vector<Sequence>> FindSequences(const NamedTensors& inputs, int64_t batch,
                                                    int64_t queries, int64_t keys);

// Whether each key is padding; or nothing, without such a mask. Notes it in `sequences`.
std::vector<uint8_t> FindPadding(const NamedTensors& inputs, std::vector<Sequence>& sequences);

}  // namespace kiln::dense
