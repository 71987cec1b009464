// Reads the settings of transformers' image processors, as their Pillow backend does. Thread-safe.

#pragma once

#include "absl/status/statusor.h"
#include "core/importer/hugging_face/image/steps.h"
#include "core/importer/hugging_face/registry.h"

namespace kiln {

// NOT_FOUND if the folder has no such settings.
absl::StatusOr<ImageSteps> ReadImageProcessor(const Checkpoint& checkpoint);

}  // namespace kiln
