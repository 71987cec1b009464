// Converts a tensor's typed contents to raw bytes.

#pragma once

#include <cstddef>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "core/tensor/dtype.h"

namespace kiln {

// `contents` is a serialized InferTensorContents, whose elements must take at most `max_bytes`.
// Protobuf's parser would allocate for them before anything could be checked.
absl::StatusOr<absl::Cord> RawContents(const absl::Cord& contents, DType dtype, size_t max_bytes);

}  // namespace kiln
