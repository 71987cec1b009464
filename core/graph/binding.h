// Finds an op's weights in a record.

#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/ops/op.h"
#include "core/record/record.h"

namespace kiln {

// A record's tensors, keyed by the name of the op's port.
using Binding = Named<const RecordTensor*>;

// The tensors under `path`, named by the op's ports. A wrong binding gives plausible numbers, so
// the checks are strict: the path must hold a tensor, the op must use every float tensor under the
// path, and an op with a `layout` attribute must set it for a safetensors file. For an op with one
// weight, `path` may name the tensor itself.
//
// In a record without names, `path` is the position of the first weight, and the op takes all of
// its weights from there on.
absl::StatusOr<Binding> BindOp(const v1::Op& op, const Record& record, std::string_view path);

// Like BindOp(), but returns the tensors themselves.
absl::StatusOr<NamedTensors> FindWeights(const v1::Op& op, const Record& record,
                                         std::string_view path);

// One binding for each layer of a stack, named by the ports from Composite::layer_ports.
absl::StatusOr<std::vector<Binding>> BindStack(const v1::Op& op, const Record& record,
                                               std::string_view path);

}  // namespace kiln
