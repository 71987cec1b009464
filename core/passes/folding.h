// Folds a per-channel scale and shift into the weights of the preceding layer.

#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/graph/graph.h"

namespace kiln {

// Computes the scales and shifts. It is called again when the layer is packed, so that no large
// result has to be kept until then.
using MakeAffines = std::function<std::vector<ChannelAffine>()>;

// The linear layer or convolution that produces `value`, if more work can be fused into its output:
// `value` is FP32 and has one reader, and nothing is fused after the layer yet. Otherwise null.
Node* OpenLayer(const Graph& graph, const Usage& usage, int value);

// The axis of a layer's output that has its channels.
int OutputChannelAxis(const Graph& graph, const Node& layer);

// Folds `follower`, whose scales and shifts `make` computes, into a `layer` that OpenLayer()
// returned. Does nothing if one of the layer's weights comes with the request, if a scale or a
// shift is not finite, or if a weight would leave the range of FP32.
void Fold(Node& layer, Node& follower, const MakeAffines& make, std::string note, Usage& usage);

}  // namespace kiln
