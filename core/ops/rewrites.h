// What the passes may do with an op.
//
// v1::Fusion is public, and users write it, so it does not grow. Whatever else a pass fuses belongs
// on the graph's Node, as an InternalOp.

#pragma once

#include <cstdint>
#include <vector>

#include "core/ops/axis_rule.h"
#include "core/tensor/named.h"

namespace kiln {
namespace v1 {
class Activation;
}

// y = x * scale + shift.
struct ChannelAffine {
  double scale = 1;
  double shift = 0;
};

// Where a layer's `weight` has its output channels.
struct WeightOutputs {
  int axis = 0;
  // Above 1 if `axis` has only one group's channels, and the groups divide the first axis.
  int64_t groups = 1;
};

// How an op is made to run on tensors that have their channels last.
enum class ChannelsLast : uint8_t {
  kNever,
  kElementwise,  // As it is, with its weights' channels moved too.
  kByDim,        // By changing its attribute `dim`.
  kByAttribute,  // By setting its attribute `channels_last`.
  kPreferred,    // The same, and its kernel works in that form anyway.
};

// Whether an op can run on [tokens, ...] in place of [batch, length, ...], wherever its AxisRule
// follows those two axes.
enum class PerToken : uint8_t {
  kNo,
  kCheap,
  kCostly,  // Worth taking the padding out for.
};

// Every default means that the passes leave the op alone.
struct Rewrites {
  // For an op that a layer's `fusion` can apply.
  v1::Activation (*activation)(const v1::Op& op) = nullptr;
  // Whether it gives x + other, which a layer can do as its residual.
  bool adds = false;

  // Whether the node only scales and shifts x, by numbers that vary along no axis but `axis`.
  bool (*is_affine)(const OpNode& node, int axis) = nullptr;
  // Those numbers, for each of `channels`. The weights are FP32.
  std::vector<ChannelAffine> (*affines)(const v1::Op& op, const NamedTensors& weights,
                                        int64_t channels) = nullptr;

  // For a layer, which is an op with a `fusion`, a `weight` and a `bias`. Affines fold into it.
  WeightOutputs (*weight_outputs)(const v1::Op& op) = nullptr;
  // Whether a layer's channels are its last axis, with no attribute to say so.
  bool channels_always_last = false;
  bool takes_int8 = false;

  ChannelsLast channels_last = ChannelsLast::kNever;
  PerToken per_token = PerToken::kNo;
};

}  // namespace kiln
