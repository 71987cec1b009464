// The op that `kiln op` is given.

#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "core/tensor/dtype.h"
#include "kiln/v1/op.pb.h"

namespace kiln {

// Reads `OP { ATTRS }` in protobuf's text format; a bare `OP`; `OP {"attr": value}` and
// `{"OP": {"attr": value}}` in JSON, where a value may be in a one-element array; and Burn's
// ConvTranspose1dOptionsDescription, which is such attributes with no name before them.
absl::StatusOr<v1::Op> ParseOpArgument(std::string_view text);

// The type of an input whose value does not say.
DType UsualInputType(const v1::Op& op, std::string_view input);

}  // namespace kiln
