// The attributes that several ops share. Each is found by its name, whichever op has it.

#pragma once

#include "core/tensor/spec.h"
#include "kiln/v1/op.pb.h"

namespace kiln {

// Whether the op has a `layout` attribute that is unset.
bool LacksLayout(const v1::Op& op);
void SetLayout(v1::WeightLayout layout, v1::Op& op);

// False for an op without the attribute.
bool IsChannelsLast(const v1::Op& op);
void SetChannelsLast(v1::Op& op);

void SetDim(int dim, v1::Op& op);

// Whether the op has a `fusion` attribute, as linear layers and convolutions do.
bool IsLayer(const v1::Op& op);
const v1::Fusion& FusionOf(const v1::Op& layer);
v1::Fusion& MutableFusion(v1::Op& layer);
// Undoes `bias: false`.
void AllowBias(v1::Op& layer);

v1::Op PermuteOp(const Shape& axes);

}  // namespace kiln
