// A linear layer and a masked `max_dim` over the tokens, as one step.

#pragma once

#include "core/ops/module.h"

namespace kiln {

// From FP32 x [batch, length, in] and `mask_pad` or `mask_keep`, y [batch, 1, out]: each output's
// largest value over the tokens. It multiplies a block of tokens at a time, so it never holds
// [tokens, out], which for a vocabulary is most of a request's memory.
extern const OuterOp kLargestOverTokens;
// The same, as y [batch, out].
extern const OuterOp kLargestOverTokensSqueezed;

}  // namespace kiln
