// How a vision transformer turns an image into tokens, and its tokens into a vector. Thread-safe.

#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "core/importer/hugging_face/image/image_model.h"
#include "core/importer/json_config.h"
#include "core/importer/manifest_writer.h"

namespace kiln {

struct Patches {
  // The paths of a convolution and of two tensors.
  std::string projection;
  std::string class_token;
  std::string positions;
  bool bias = true;
  // If the config has no patch_size.
  int64_t default_size = 16;
  // Whether the positions are interpolated for each image. Otherwise it must have the config's
  // image_size.
  bool any_size = false;
};

// Writes the input `pixel_values`, and the tokens [batch, 1 + patches, width].
absl::StatusOr<PixelInput> WritePatches(const Patches& patches, const Config& config,
                                        ManifestWriter& writer);

// Each makes [batch, width] of the value `tokens`.
void WriteClassToken(const std::string& tokens, ManifestWriter& writer);
void WriteMeanOfPatches(const std::string& tokens, ManifestWriter& writer);

}  // namespace kiln
