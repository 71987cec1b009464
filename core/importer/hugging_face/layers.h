// A stack of transformer layers, of text or of images. An architecture describes it, and
// WriteLayers() writes its nodes. Thread-safe.

#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/importer/hugging_face/registry.h"
#include "core/importer/manifest_writer.h"

namespace kiln {

// An empty path means that the model lacks that part.
struct LayerStack {
  // Paths are within a layer.
  struct Attention {
    // Without `key` and `value`, `query` gives all three side by side.
    std::string_view query, key, value, output, norm;
    // A tensor that multiplies the block's result.
    std::string_view scale;
    // The RMS norms of each head.
    std::string_view query_norm, key_norm;
    int64_t heads = 0;
    bool causal = false;
    // Whether the linear layers may have biases.
    bool bias = true;
    // False if only `output` may.
    bool qkv_bias = true;
    // The op's other attributes: for every layer, and for the layer of an index.
    std::vector<std::string> attributes;
    std::function<std::vector<std::string>(int64_t index)> attributes_of;
  };

  // Paths are within a layer.
  struct FeedForward {
    std::string_view inner, outer, norm;
    OpChain activation;
    // In a gated layer, what multiplies the activation: a linear layer beside `inner`, or the
    // second half of the outputs of `inner`.
    std::string_view up;
    bool halves = false;
    // As in Attention.
    std::string_view scale;
    bool bias = true;
  };

  // A table that all layers share, with a row for each bucket of distances.
  struct Relative {
    std::string table;
    // How many of its rows count.
    int64_t rows = 0;
    std::string norm;
    // The linear layers, within a layer, that make `relative_key` and `relative_query` of the
    // table. With neither, it is `relative_bias`.
    std::string_view key, query;
  };

  // The list of layers.
  std::string path;
  int64_t count = 0;
  // The op of every norm, such as NormOp() gives.
  std::string norm_op;
  // Whether a block normalizes its input, and not the sum of its input and its result.
  bool norm_first = false;
  // With `norm_first`: whether the first layer's attention lacks its norm.
  bool starts_normalized = false;
  Attention attention;
  FeedForward feed_forward;
  Relative relative;
  // After the last layer.
  std::string final_norm;
  // The graph's input that is 0 for padding, if there can be any.
  std::string_view mask;
  // What the nodes' names start with. Two stacks of one model need two names.
  std::string_view name = "layer";
  // Writes further nodes after the first layer. `x` names that layer's input.
  std::function<void(const std::string& x, ManifestWriter&)> after_first;
};

// `kind` is "layer_norm" or "rms_norm". Only the first can have a bias.
std::string NormOp(std::string_view kind, double epsilon, bool bias = true);

// Without `bias`, a record that has one is refused.
std::string LinearOp(bool bias = true);

// Continues from the latest node, whose value is [batch, length, width].
void WriteLayers(const LayerStack& stack, const Checkpoint& checkpoint, ManifestWriter& writer);

}  // namespace kiln
