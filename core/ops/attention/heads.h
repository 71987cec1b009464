// Scaled dot-product attention over every head of every sequence, for the two ops that have it.

#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "core/ops/attention/head_staging.h"
#include "core/ops/attention/score_bias.h"
#include "core/ops/attention/tile.h"
#include "core/ops/op.h"
#include "kiln/v1/dense_ops.pb.h"

namespace kiln::dense {

// The score of a hidden key, from a v1::Attention or a v1::MultiHeadAttention.
template <typename Options>
float MinFloatOf(const Options& options) {
  return options.has_min_float() ? options.min_float() : -1e4F;
}

// Burn's quiet softmax once subtracted the largest score first.
template <typename Options>
void AdoptSoftmax(BurnRelease release, Options& options) {
  constexpr BurnRelease kUnshifted = {20, 5};
  if (release < kUnshifted && !options.has_quiet_softmax_shifted())
    options.set_quiet_softmax_shifted(true);
}

// How many heads of `query` share a head of `key` and `value`. For options that Heads has checked.
inline int64_t GroupOf(const v1::Attention& options) {
  return options.has_n_kv_heads() ? options.n_heads() / options.n_kv_heads() : 1;
}

// Whether what a query gives depends on its position.
inline bool UsesPositions(const v1::Attention& options) {
  return options.causal() || options.has_window() || options.has_rotary() ||
         options.has_relative() || options.mask_queries();
}

// Immutable. Its memory is linear in the length of a sequence, and it compiles nothing.
class Heads {
 public:
  // The rows of all the sequences, end to end.
  struct Operands {
    HeadRows query;
    HeadRows key;
    HeadRows value;
    float* y;
    int64_t d_model;
    int64_t batch;
    // Of each sequence; or, if the inputs have `lengths`, of them all.
    int64_t queries;
    int64_t keys;
  };

  // Checks the numbers of heads.
  static absl::Status CheckCounts(const v1::Attention& options);

  // Checks the other attributes and tensors against `y`, and adds to the memory of `outline`. `y`
  // is [batch, queries, d_model], or [tokens, d_model] with `lengths`. Sizes may be unknown. Gives
  // the number of keys.
  static absl::StatusOr<int64_t> Infer(const v1::Attention& options, const NamedSpecs& tensors,
                                       const TensorSpec& y, Outline& outline);

  explicit Heads(const v1::Attention& options, const NamedTensors& weights = {})
      : options_(options), staging_(options, weights), tables_(options, weights) {}

  // Takes the masks, `attn_bias`, `lengths` and `starts` from `inputs`. May set
  // `context.padding_counts`.
  absl::Status Run(const Operands& operands, const NamedTensors& inputs, Context& context) const;

 private:
  // What all the tiles have in common.
  AttentionTile CommonTile(int64_t d_model) const;

  v1::Attention options_;
  HeadStaging staging_;
  RelativeTables tables_;
};

}  // namespace kiln::dense
