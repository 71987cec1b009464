// Folds a scale and a shift for each channel into the weights of the layer before them.

#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/graph/graph.h"

namespace kiln {

// Called again when the layer is packed, so that nothing large is held until then.
using MakeAffines = std::function<std::vector<ChannelAffine>()>;

// The linear layer or convolution that gives `value` to one reader alone, in FP32, with nothing
// fused after it; or null.
Node* OpenLayer(const Graph& graph, const Usage& usage, int value);

// The axis of a layer's output that has its channels.
int OutputChannelAxis(const Graph& graph, const Node& layer);

// Makes an open `layer` do the work of `follower`, which `make` describes. Does nothing if a weight
// of the layer comes with the request, if a scale or a shift is not finite, or if a weight would
// leave the range of FP32.
void Fold(Node& layer, Node& follower, const MakeAffines& make, std::string note, Usage& usage);

}  // namespace kiln
