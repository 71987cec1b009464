// Finds an op's weights in a record.

#pragma once

#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/ops/op.h"
#include "core/record/record.h"

namespace kiln {

// The tensors under `path`, named by the op's ports. A wrong binding gives plausible numbers, so
// this is strict: the path must supply a tensor, and the op must use every float tensor under it.
//
// In a record without names, `path` is the position of the first weight, and the op takes all of
// its weights from there on.
absl::StatusOr<NamedTensors> FindWeights(const v1::Op& op, const Record& record,
                                         std::string_view path);

// Says so if the Burn that wrote `record` computed `op` differently, and `op` does not say which
// formula it means.
std::optional<Warning> CheckBurnVersion(const v1::Op& op, const Record& record);

}  // namespace kiln
