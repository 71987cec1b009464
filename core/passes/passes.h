// The passes, one per file. Each rewrites a graph into one with the same outputs apart from
// rounding, and preserves NaNs and infinities. A pass skips any rewrite that it cannot prove to be
// equivalent.
//
// The passes learn what an op allows from its Rewrites and its AxisRule. Put a new fusion on the
// graph's Node, as an InternalOp or an OuterOp: v1::Fusion is public API, and gets no new fields.

#pragma once

#include <cstddef>
#include <vector>

#include "absl/status/statusor.h"
#include "core/graph/graph.h"

namespace kiln {

// Turns a graph of primitives, as a trace or an export has it, into the graph that a person would
// write: it merges what is computed twice, folds constants, and finds the fast ops (see raising/).
// The result, and the arguments after `graph`, are as for FoldConstants().
size_t RaisePrimitives(Graph& graph, const OpLimits& limits, size_t max_bytes, Context& context);

// Runs the passes that come after RaisePrimitives() and ApplyPrecision(), ordered so that earlier
// passes enable later ones. `padding_may_be_unread` chooses SkipUnreadPadding().
void RunPasses(Graph& graph, bool padding_may_be_unread = false);

// Replaces each size expression whose value is known with that number. Makes the others read the
// model's inputs where they can, so that no other value is computed or kept only for its shape.
void SimplifySizes(Graph& graph);

// Keeps the first of the nodes that apply the same op and weights to the same values.
void MergeCommonNodes(Graph& graph);

// Removes the casts, slices and reshapes that change nothing, and reshapes that undo each other.
void RemoveIdleNodes(Graph& graph);

// Computes each node whose inputs are all constants, in at most `max_bytes` for all of them. Makes
// a constant that is wired to a weight's port a weight, and a constant operand a weight or a
// scalar.
// Returns the bytes of the results that the graph keeps.
size_t FoldConstants(Graph& graph, const OpLimits& limits, size_t max_bytes, Context& context);

// Has each node hold the constants that it reads, so that a run need not copy them. Afterwards a
// node may lack its input x, so no other pass may follow.
void BindConstants(Graph& graph);

// Removes the nodes that no output depends on.
void RemoveDeadNodes(Graph& graph);

// Makes convolutions, and the ops between them, run on channels-last tensors. It may leave unused
// or redundant transposes, which RemoveDeadNodes() and CancelTransposes() remove.
void PutChannelsLast(Graph& graph);

// Merges two consecutive transposes into one, or removes both if they undo each other.
void CancelTransposes(Graph& graph);

// Folds ops that only scale and shift each channel, such as a batch norm or the addition of a
// constant, into the weights of the preceding linear layer or convolution.
void FoldAffines(Graph& graph);

// Runs a gated feed-forward layer's two inner linear layers as one, and what joins them as a
// `gate`.
void MergeGates(Graph& graph);

// Where one position of each sequence is all that is read, as by a classifier, selects it before
// the nodes that treat each position alone, and before an attention's queries.
void SelectPositionsEarly(Graph& graph);

// Merges the three linear layers that produce an attention's query, key and value into one.
void MergeProjections(Graph& graph);

// Fuses an addition into the linear layer or convolution that produces one of its operands.
void FuseResiduals(Graph& graph);

// Fuses an activation into the linear layer or convolution directly before or after it.
void FuseActivations(Graph& graph);

// Leaves out of a convolution the last rows and columns, if the pool that reads it drops them.
void CropToPools(Graph& graph);

// Removes the padded positions from intermediate values, where no output depends on those
// positions.
void SkipPadding(Graph& graph);

// Likewise, and also where outputs show those positions, in the runs that set
// Context::padding_unread. Only for a graph whose Batching pads.
void SkipUnreadPadding(Graph& graph);

// Fuses a masked `max_dim` over the tokens into the linear layer before it. Only BindConstants()
// may follow.
void FuseMaxima(Graph& graph);

// Applies the manifest's `precision` to each layer that supports it and does not set its own. For
// each precision that this CPU lacks, warns and uses FP32 instead. Returns the precision that is
// used for the manifest's `precision`.
absl::StatusOr<DType> ApplyPrecision(v1::DataType precision, Graph& graph,
                                     std::vector<Warning>& warnings);

}  // namespace kiln
