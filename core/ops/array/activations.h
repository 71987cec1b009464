// An activation in its other forms. A layer's `fusion` names it by a v1::Activation.

#pragma once

#include <optional>

#include "core/ops/simd/activation.h"
#include "kiln/v1/op.pb.h"

namespace kiln {

// As Kiln's own loops take it, with the default slope filled in.
Activation LoopActivation(const v1::Activation& activation);

// As an op of its own. Nothing for the identity.
std::optional<v1::Op> ActivationOp(const v1::Activation& activation);

}  // namespace kiln
