// BERT's description, which other architectures start from. Thread-safe.

#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "core/importer/hugging_face/encoder.h"

namespace kiln {

// `base` is the path of the encoder in a model that has a head.
absl::StatusOr<Encoder> DescribeLikeBert(const Checkpoint& checkpoint, std::string_view base);

}  // namespace kiln
