// The attributes that several ops share, whichever op has them.

#pragma once

#include <optional>

#include "core/tensor/spec.h"
#include "kiln/v1/op.pb.h"

namespace kiln {

// Whether the op has a `layout`, and does not give it.
bool LacksLayout(const v1::Op& op);
void SetLayout(v1::WeightLayout layout, v1::Op& op);

// False for an op without the attribute.
bool IsChannelsLast(const v1::Op& op);
void SetChannelsLast(v1::Op& op);

// The op's `dim`, counted from the first of `rank` axes. By default it is the last.
int DimOf(const v1::Op& op, int rank);
void SetDim(int dim, v1::Op& op);

// Whether it is a linear layer or a convolution, which are the ops with a `fusion`.
bool IsLayer(const v1::Op& op);
const v1::Fusion& FusionOf(const v1::Op& layer);
v1::Fusion& MutableFusion(v1::Op& layer);
// Undoes `bias: false`.
void AllowBias(v1::Op& layer);

// Nothing unless the op is an activation.
std::optional<v1::Activation> ActivationOf(const v1::Op& op);
// The op of an activation other than the identity.
v1::Op OpOf(const v1::Activation& activation);

// Each is null unless the op has that message.
const v1::Arithmetic* ArithmeticOf(const v1::Op& op);
const v1::Reduction* ReductionOf(const v1::Op& op);

inline bool KeepsDim(const v1::Reduction& op) { return !op.has_keep_dim() || op.keep_dim(); }

// Whether it gives the elements of x in their order, in another shape.
bool IsRegrouping(const v1::Op& op);

inline bool IsPermutation(const v1::Op& op) { return op.has_transpose() || op.has_permute(); }
// The axis of x that each axis of y is, for a permutation that has accepted an x of this rank.
Shape PermutationOf(const v1::Op& op, int rank);
v1::Op PermuteOp(const Shape& axes);

}  // namespace kiln
