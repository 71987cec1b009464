// What attention adds to its scores: `attn_bias`, and the terms of relative positions. It is made a
// block at a time, so nothing as large as the scores is ever held.

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/ops/attention/sequences.h"
#include "core/ops/attention/tile.h"
#include "core/ops/op.h"
#include "kiln/v1/dense_ops.pb.h"

namespace kiln::dense {

// The weights of relative positions. Each is empty if the op lacks it.
struct RelativeTables {
  RelativeTables(const v1::Attention& options, const NamedTensors& weights);

  v1::Attention::Relative relative;
  int64_t heads;
  int64_t rows = 0;
  std::vector<float> bias;
  std::vector<float> key;
  std::vector<float> query;
};

// For one run. Immutable. It borrows the tables.
class ScoreBias {
 public:
  // Checks `relative`, its weights and `attn_bias`, and adds to the memory of `outline`. `scores`
  // is [batch, heads, queries, keys]. Sizes may be unknown.
  static absl::Status Infer(const v1::Attention& options, const NamedSpecs& tensors,
                            const Shape& scores, int64_t head_size, Outline& outline);

  // Fails if `attn_bias` does not reach the end of a packed sequence.
  static absl::StatusOr<ScoreBias> Make(const RelativeTables& tables, const NamedTensors& inputs,
                                        std::span<const Sequence> sequences, Context& context);

  bool empty() const { return !has_given_ && rows_.empty(); }

  // Fill() needs a scratch of so many times kPanel, on a cache line.
  int64_t ScratchRows(int64_t head_size) const;

  // Which scores a tile has.
  struct Place {
    int64_t sequence;
    int64_t start;
    int64_t head;
  };
  void Fill(const Place& place, const ScoreBlock& block, float* scratch) const;

 private:
  explicit ScoreBias(const RelativeTables& tables) : tables_(&tables) {}

  void AddGiven(const Place& place, const ScoreBlock& block) const;
  // The table's row for each diagonal of the block, from its last key and first query on.
  std::span<const int64_t> Diagonals(const ScoreBlock& block) const;
  void AddBiasTable(int64_t head, const ScoreBlock& block) const;
  void AddProducts(int64_t head, const ScoreBlock& block, float* scratch) const;

  const RelativeTables* tables_;
  bool has_given_ = false;
  // `attn_bias`, in FP32.
  Tensor given_;
  // By distance, from `least_distance_` on.
  std::vector<int64_t> rows_;
  int64_t least_distance_ = 0;
};

}  // namespace kiln::dense
