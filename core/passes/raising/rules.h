// The rules that RaisePrimitives() applies. Each is a Rewriter::Rule, and finds one of Kiln's fast
// ops where a trace or an export has written it out in primitives.

#pragma once

#include <optional>

#include "core/passes/rewriter.h"

namespace kiln {

// A `matmul` by a constant matrix becomes `linear`. FoldAffines() then gives it its bias.
std::optional<int> RaiseLinear(Rewriter& rewriter, Node& node);

// A grid of indices that an `embedding` reads becomes `positions`.
std::optional<int> RaisePositions(Rewriter& rewriter, Node& node);

// `gelu`, in both forms, `silu` and `hard_swish`.
std::optional<int> RaiseActivation(Rewriter& rewriter, Node& node);

// `layer_norm`, `rms_norm`, `group_norm` and `instance_norm`, without their weights.
std::optional<int> RaiseNorm(Rewriter& rewriter, Node& node);

// Makes a norm that has no weights take the scale and the shift that follow it as gamma and beta.
void AbsorbNormWeights(Graph& graph);

// `attention`, between transposes and reshapes that undo the usual ones around it.
std::optional<int> RaiseAttention(Rewriter& rewriter, Node& node);

}  // namespace kiln
