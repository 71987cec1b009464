// Every op that Kiln runs.

#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "core/ops/op.h"

namespace kiln {

// The definition of `op`. An op, attribute or enum value from a newer Kiln is UNIMPLEMENTED, since
// running without it would give plausible, wrong numbers.
absl::StatusOr<const OpDefinition*> FindOp(const v1::Op& op);

// The name of the field that is set, such as "layer_norm"; empty if none is. Never dangles.
std::string_view OpName(const v1::Op& op);

}  // namespace kiln
