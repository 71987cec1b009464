// Finds an op's weights in a record.

#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/ops/op.h"
#include "core/record/record.h"

namespace kiln {

// A record's tensors, by the ports that they serve.
using Binding = Named<const RecordTensor*>;

// The tensors under `path`, named by the op's ports. A wrong binding gives plausible numbers, so
// this is strict: the path must supply a tensor, the op must use every float tensor under it, and
// an op with a `layout` must give it for a safetensors file. For an op with one weight, `path` may
// be that of the tensor.
//
// In a record without names, `path` is the position of the first weight, and the op takes all of
// its weights from there on.
absl::StatusOr<Binding> BindOp(const v1::Op& op, const Record& record, std::string_view path);

// The same, as tensors.
absl::StatusOr<NamedTensors> FindWeights(const v1::Op& op, const Record& record,
                                         std::string_view path);

// A binding for each layer of a stack, by the ports that its Composite gives for a layer.
absl::StatusOr<std::vector<Binding>> BindStack(const v1::Op& op, const Record& record,
                                               std::string_view path);

}  // namespace kiln
