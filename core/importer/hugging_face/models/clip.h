// CLIP's two towers, which a folder may have alone or together. Thread-safe.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/importer/hugging_face/image/image_model.h"
#include "core/importer/hugging_face/layers.h"
#include "core/importer/hugging_face/text/sentence_transformers.h"

namespace kiln {

// Marks as known the keys that a tower's config may have.
absl::Status CheckClipTowerKeys(const Config& tower);

// For a folder of one tower, whose class without a projection is `bare`. Checks its config's keys.
absl::StatusOr<bool> IsProjectedClipTower(const Checkpoint& checkpoint, std::string_view bare);

// Without its mask and its last norm. `heads` is the default of their number.
absl::StatusOr<LayerStack> DescribeClipLayers(const Config& tower, std::string_view prefix,
                                              int64_t heads);

// Writes the inputs of text, the outputs `last_hidden_state` and `pooled` as transformers gives
// them, and the output `sentence_embedding` for the manifest's `text`.
absl::Status WriteClipText(const Checkpoint& checkpoint, const Config& tower, bool projects,
                           std::string_view pooled, const SentenceModel& sentence,
                           ManifestWriter& writer);

// Writes the input of pixels, and the last layer's tokens.
absl::StatusOr<PixelInput> WriteClipVision(const Checkpoint& checkpoint, const Config& tower,
                                           ManifestWriter& writer);

// Makes [batch, width] of those tokens.
void WriteClipVisionPooler(const Checkpoint& checkpoint, const Config& tower, bool projects,
                           ManifestWriter& writer);

}  // namespace kiln
