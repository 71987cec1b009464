// Each op's definition, from the file of its name.

#pragma once

#include "core/ops/op.h"

namespace kiln {

extern const OpDefinition kBatchNorm;
extern const OpDefinition kConvTranspose1d;
extern const OpDefinition kDequantize;
extern const OpDefinition kGroupNorm;
extern const OpDefinition kInstanceNorm;
extern const OpDefinition kLayerNorm;
extern const OpDefinition kQuantize;
extern const OpDefinition kQuantizedBatchNorm;
extern const OpDefinition kRmsNorm;

}  // namespace kiln
