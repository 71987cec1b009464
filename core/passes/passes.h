// The passes, each in a file of its own. Each rewrites a graph into one that gives the same outputs
// but for rounding, NaNs and infinities included, and leaves alone whatever it cannot prove that
// of.
//
// They learn what an op allows from its Rewrites and its AxisRule. A new fusion goes on the graph's
// Node, as an InternalOp: v1::Fusion is public, and does not grow.

#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/graph.h"

namespace kiln {

// All but ApplyPrecision(), in the order in which they help each other.
void RunPasses(Graph& graph);

// Removes the nodes that no output depends on.
void RemoveDeadNodes(Graph& graph);

// Runs convolutions, and what lies between them, on tensors that have their channels last. It
// leaves transposes that nobody reads, or that undo each other, to the two passes that remove such.
void PutChannelsLast(Graph& graph);

// Makes one transpose of two in a row, and none of two that undo each other.
void CancelTransposes(Graph& graph);

// Folds into a linear layer's or a convolution's weights the ops that follow it and only scale and
// shift each channel, such as a batch norm or the addition of a constant.
void FoldAffines(Graph& graph);

// Makes one linear layer of the three that give an attention its query, key and value.
void MergeProjections(Graph& graph);

// Has a linear layer or a convolution add what is added to its output.
void FuseResiduals(Graph& graph);

// Has it apply the activation that follows it, or that comes before it.
void FuseActivations(Graph& graph);

// Takes the padding out of the values whose padded positions no output depends on.
void SkipPadding(Graph& graph);

// Has the layers that can multiply in the manifest's `precision` do so, unless they give their own.
// Warns of each precision that this CPU lacks, and uses FP32 for it. Returns what `precision`
// became.
absl::StatusOr<DType> ApplyPrecision(v1::DataType precision, Graph& graph,
                                     std::vector<Warning>& warnings);

}  // namespace kiln
