// What ops do along each axis, as far as the planner needs to know.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "core/graph/graph.h"

namespace kiln {

enum class Family : uint8_t {
  kActivation,
  kArithmetic,
  kLastAxis,     // linear, layer_norm and rms_norm.
  kAlongDim,     // softmax, log_softmax and l2_normalize.
  kReduction,    // max_dim, mean_dim and first_dim.
  kWindow,       // Convolutions and pools.
  kSampleNorm,   // group_norm and instance_norm.
  kBatchNorm,    // With its running statistics.
  kEmbedding,    // It appends an axis.
  kPositions,    // positions and positional_encoding.
  kAttention,    // Unless it has `lengths`.
  kRecurrent,    // lstm and bi_lstm.
  kJoinOrSlice,  // cat and slice.
  kRegrouping,   // reshape, flatten, squeeze and unsqueeze.
  kPermutation,  // transpose and permute.
  kOther,        // Nothing is known of these; norms that do more than infer are among them.
};

Family FamilyOf(const Node& node);

// The axis of the node's output whose index i depends, of the input at `port`, only on index i of
// `axis`. Nothing if the node mixes, picks from or merges that axis.
std::optional<int> Follow(const Graph& graph, const Node& node, std::string_view port, int axis,
                          size_t output = 0);

// A product of sizes.
struct Volume {
  // Of the first `count` of `sizes`.
  static Volume Of(const Shape& sizes, size_t count);
  friend bool operator==(const Volume&, const Volume&) = default;

  uint64_t known = 1;
  // Sorted.
  Shape symbols;
};

// Whether it is an attention whose hidden keys seldom get any weight that FP32 can hold. A run in
// which they do says so in Context::padding_counts.
bool HidesKeys(const Node& node);

// Whether it is a slice that takes only the first index of `axis`.
bool TakesFirst(const Graph& graph, const Node& node, int axis);

inline bool IsPaddingMask(std::string_view port) {
  return port == "mask_pad" || port == "mask_keep";
}

}  // namespace kiln
