// What the passes may do with an op.
//
// v1::Fusion is public API that users write, so do not add fields to it. A pass puts any new fusion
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

// Which axis of a layer's `weight` holds its output channels.
struct WeightOutputs {
  int axis = 0;
  // Above 1 if `axis` holds the channels of only one group, and the first axis is split among that
  // many groups.
  int64_t groups = 1;
};

// How an op is made to run on tensors that have their channels last.
enum class ChannelsLast : uint8_t {
  kNever,
  kElementwise,  // The op is unchanged, but its weights' channel axis is moved too.
  kByDim,        // By changing its attribute `dim`.
  kByAttribute,  // By setting its attribute `channels_last`.
  kByFunction,   // By Rewrites::put_channels_last.
  kPreferred,    // Like kByAttribute, and the kernel is channels-last internally.
};

// Whether an op can run on [tokens, ...] instead of [batch, length, ...], provided that its
// AxisRule maps both of those axes to the output.
enum class PerToken : uint8_t {
  kNo,
  kCheap,
  kCostly,  // Expensive enough to justify removing the padding first.
};

// With every member at its default, the passes do not rewrite the op.
struct Rewrites {
  // For an activation op: the equivalent activation in a layer's `fusion`.
  v1::Activation (*activation)(const v1::Op& op) = nullptr;
  // Whether the op computes x + other, which a layer can fuse as its residual.
  bool adds = false;
  // Whether the op's attributes are a v1::Arithmetic, so that a constant `other` can become its
  // `weight` or its `scalar`.
  bool takes_operand = false;
  // Whether y equals x whenever it has the type and the shape of x.
  bool idle_if_alike = false;

  // Whether the node only scales and shifts x, by factors that vary only along `axis`.
  bool (*is_affine)(const OpNode& node, int axis) = nullptr;
  // The scale and the shift for each of `channels` channels. `weights` are FP32.
  std::vector<ChannelAffine> (*affines)(const v1::Op& op, const NamedTensors& weights,
                                        int64_t channels) = nullptr;

  // For a layer: an op with a `fusion`, a `weight` and a `bias`. The passes fold a following scale
  // and shift into the layer's weights.
  WeightOutputs (*weight_outputs)(const v1::Op& op) = nullptr;
  // Whether the layer's channels are always its last axis, without a `channels_last` attribute.
  bool channels_always_last = false;
  bool takes_int8 = false;

  ChannelsLast channels_last = ChannelsLast::kNever;
  // Changes the attributes to suit an x of this rank whose axis 1 has moved to the end.
  void (*put_channels_last)(v1::Op& op, int rank) = nullptr;
  PerToken per_token = PerToken::kNo;
};

}  // namespace kiln
