// Ops that have a message but no implementation.

#include "core/ops/definitions.h"

namespace kiln {

const OpDefinition kConvTranspose1d = {};

}  // namespace kiln
