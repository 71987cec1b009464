// Writes out the parts of multi_head_attention and of a transformer's layer, by Burn's names for
// their weights or by PyTorch's.

#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "core/ops/composite.h"
#include "kiln/v1/op.pb.h"

namespace kiln::dense {

// Each method adds `part`, with the weights under that name, and returns its output.
class LayerParts {
 public:
  // `path` goes before the parts' names, and is empty or ends with a dot.
  LayerParts(const Whole& whole, size_t layer, std::string path, v1::WeightLayout layout)
      : whole_(whole), layer_(layer), path_(std::move(path)), layout_(layout) {}

  bool Has(std::string_view weight) const { return whole_.layers[layer_].contains(weight); }

  absl::StatusOr<int> Add(std::string_view part, const v1::Op& op, const Named<int>& inputs,
                          const Named<PartWeight>& weights = {}) const;
  absl::StatusOr<int> Linear(std::string_view part, int input) const;
  absl::StatusOr<int> Norm(std::string_view part, const v1::Op& op, int input) const;
  absl::StatusOr<int> Sum(std::string_view part, int x, int other) const;
  // Four linear layers and `op`. `prefix` goes before their names. The masks are those of the
  // whole.
  absl::StatusOr<int> Attention(const std::string& prefix, const v1::Op& op, int query, int key,
                                int value) const;

 private:
  void Take(std::string_view part, std::string_view name, std::string_view port,
            Named<PartWeight>& weights) const;
  absl::StatusOr<int> Linear(std::string_view part, int input,
                             const Named<PartWeight>& weights) const;
  absl::StatusOr<int> Project(const std::string& prefix, std::string_view name, int index,
                              int input) const;

  const Whole& whole_;
  const size_t layer_;
  const std::string path_;
  const v1::WeightLayout layout_;
};

// The attention within a v1::MultiHeadAttention or a v1::TransformerEncoder.
template <typename Message>
v1::Op AttentionOp(const Message& message) {
  v1::Op op;
  v1::Attention& attention = *op.mutable_attention();
  if (message.has_n_heads()) attention.set_n_heads(message.n_heads());
  attention.set_causal(message.causal());
  attention.set_quiet_softmax(message.quiet_softmax());
  attention.set_quiet_softmax_shifted(message.quiet_softmax_shifted());
  return op;
}

}  // namespace kiln::dense
