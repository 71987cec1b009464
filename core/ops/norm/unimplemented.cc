// Ops that have a message but no implementation.

#include "core/ops/definitions.h"

namespace kiln {

const OpDefinition kBatchNorm = {};
const OpDefinition kGroupNorm = {};
const OpDefinition kInstanceNorm = {};
const OpDefinition kRmsNorm = {};

}  // namespace kiln
