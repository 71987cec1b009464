// Scaled dot-product attention over every head of every sequence, for the two ops that have it.

#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "core/ops/attention/tile.h"
#include "core/ops/op.h"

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

// Immutable. Its memory is linear in the length of a sequence, and it compiles nothing.
class Heads {
 public:
  // The rows of all the sequences, end to end.
  struct Operands {
    const float* query;
    const float* key;
    const float* value;
    int64_t pitch;  // Of those three.
    float* y;
    int64_t d_model;
    int64_t batch;
    // Of each sequence; or, if the inputs have `lengths`, of them all.
    int64_t queries;
    int64_t keys;
  };

  // From a v1::Attention or a v1::MultiHeadAttention.
  template <typename Options>
  explicit Heads(const Options& options)
      : count_(options.n_heads()),
        min_float_(MinFloatOf(options)),
        causal_(options.causal()),
        softmax_(!options.quiet_softmax()          ? Softmax::kPlain
                 : options.quiet_softmax_shifted() ? Softmax::kQuietShifted
                                                   : Softmax::kQuiet) {}

  // Checks `key` and `value`, which are both there or both not, against `query`, whose rank is
  // right. Gives the number of keys.
  static absl::StatusOr<int64_t> CheckKeys(const NamedSpecs& tensors, const TensorSpec& query);

  // Checks the attributes and the masks, and adds to the scratch of `outline`. `y` is
  // [batch, queries, d_model], or [tokens, d_model] with `lengths`. Sizes may be unknown.
  absl::Status Infer(const NamedSpecs& tensors, const Shape& y, int64_t keys,
                     Outline& outline) const;

  // Takes the masks and `lengths` from `inputs`. May set `context.padding_counts`.
  absl::Status Run(const Operands& operands, const NamedTensors& inputs, Context& context) const;

 private:
  int64_t count_;
  float min_float_;
  bool causal_;
  Softmax softmax_;
};

}  // namespace kiln::dense
