// Checks a manifest's `image`, so that the tasks can rely on it. Thread-safe.

#pragma once

#include "absl/status/statusor.h"
#include "core/model/signatures.h"
#include "kiln/v1/image_model.pb.h"

namespace kiln {

// `image`, with its `input` and `output` filled in. Fails unless the first signature with that
// output takes a preprocessed photo and nothing else, and gives a row for it that suits the task.
absl::StatusOr<v1::ImageModel> ResolveImageModel(v1::ImageModel image, const Signatures& signatures,
                                                 const OpLimits& limits);

}  // namespace kiln
