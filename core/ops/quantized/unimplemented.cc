// Ops that have a message but no implementation.

#include "core/ops/definitions.h"

namespace kiln {

const OpDefinition kDequantize = {};
const OpDefinition kQuantize = {};
const OpDefinition kQuantizedBatchNorm = {};

}  // namespace kiln
