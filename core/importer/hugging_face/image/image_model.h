// A graph's input of pixels, and the manifest's `image`: what the model's library does to a photo
// before the graph, and to the graph's output after it. Thread-safe.

#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "core/importer/hugging_face/image/steps.h"
#include "core/importer/hugging_face/registry.h"
#include "core/importer/manifest_writer.h"

namespace kiln {

// The input `pixel_values`.
struct PixelInput {
  int64_t channels = 3;
  // Set if the graph takes no other. Otherwise its axes are named "height" and "width".
  std::optional<PixelSize> size;
};

void WritePixelInput(const PixelInput& input, ManifestWriter& writer);

// `output` has the logits of `classes` or, if that is 0, an embedding.
//
// If the folder has no preprocessor, or a setting that Kiln cannot follow, the writer is told why
// there is no `image`: NOT_FOUND for the first. The graph is right either way.
void WriteImageModel(const Checkpoint& checkpoint, const PixelInput& input, std::string_view output,
                     int64_t classes, ManifestWriter& writer);

}  // namespace kiln
