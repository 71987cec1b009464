// Copies attention's queries, keys or values so that each head's rows lie together, and on the way
// normalizes and rotates them.

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "core/ops/attention/sequences.h"
#include "core/ops/attention/tile.h"
#include "core/ops/op.h"
#include "kiln/v1/dense_ops.pb.h"

namespace kiln::dense {

// The heads of one of attention's operands, for all the sequences.
struct HeadOperand {
  HeadRows Of(int64_t head, int64_t first_row) const {
    return {rows.data + head * head_step + first_row * rows.pitch, rows.pitch};
  }

  // The first head's.
  HeadRows rows;
  int64_t head_step;
  int64_t heads;
  // Holds the rows, once they are staged.
  Tensor copy = {};
};

// Immutable.
class HeadStaging {
 public:
  // Checks `rotary`, `norm_epsilon` and the norms' weights. `head_size` may be unknown.
  static absl::Status Check(const v1::Attention& options, const NamedSpecs& tensors,
                            int64_t head_size);

  HeadStaging(const v1::Attention& options, const NamedTensors& weights);

  // Whether the queries and keys must be staged.
  static bool Changes(const v1::Attention& options, const NamedSpecs& tensors) {
    return options.has_rotary() || tensors.contains("query_norm") || tensors.contains("key_norm");
  }
  bool changes() const { return rotates_ || !query_gamma_.empty() || !key_gamma_.empty(); }

  // Replaces each operand that is not null with a copy.
  void Stage(std::span<const Sequence> sequences, int64_t head_size, HeadOperand* query,
             HeadOperand* key, HeadOperand* value, Context& context) const;

 private:
  struct Job;

  // `turns` has the cosine of each pair's angle, and then the sines. It is empty for no rotation.
  void StageRow(const Job& job, int64_t row, int64_t head_size, std::span<const float> turns) const;
  std::vector<float> Frequencies(int64_t head_size) const;

  bool rotates_;
  v1::Attention::Rotary rotary_;
  float epsilon_;
  // Empty for no norm.
  std::vector<float> query_gamma_;
  std::vector<float> key_gamma_;
};

}  // namespace kiln::dense
