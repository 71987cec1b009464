// Converts between a tensor's raw bytes and the list of its elements in JSON.

#pragma once

#include <cstddef>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "core/tensor/tensor.h"
#include "server/api/json/reader.h"
#include "server/api/json/writer.h"

namespace kiln {

// `data` is flat, or nested exactly as the shape is. CheckedBytes() must accept `spec`. An element
// that the type cannot hold is refused.
absl::StatusOr<absl::Cord> ReadElements(JsonValue& data, const TensorSpec& spec);

// Writes a flat list.
void WriteElements(const Tensor& tensor, JsonWriter& json);
// The most that WriteElements() writes.
size_t MostElementsText(const TensorSpec& spec);

}  // namespace kiln
