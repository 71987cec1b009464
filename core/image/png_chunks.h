// A PNG's chunks, read without its pixels.
//
// libpng would find an orientation that follows the pixels only after decoding them, and it
// refuses files for faults in chunks that Pillow has no use for.

#pragma once

#include <cstddef>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/image/orientation.h"
#include "core/image/size.h"

namespace kiln {

// The views are of the file.
struct PngChunks {
  ImageSize size;
  // A pair that PNG allows.
  int bit_depth = 0;
  int color_type = 0;
  bool interlaced = false;
  // Three bytes for each of 1 to 256 colours, if the colour type has a palette.
  std::string_view palette;
  // The IDAT chunks, whole.
  std::string_view pixels;
  ImageOrientation orientation;
  // An upper bound on the memory that reading them took.
  size_t scratch_bytes = 0;
  // The size of the compressed metadata that was read, once inflated.
  size_t inflated_bytes = 0;
};

// `file` starts with PNG's signature. Of an animation, this gives the picture that a still viewer
// shows.
absl::StatusOr<PngChunks> ReadPngChunks(std::string_view file);

}  // namespace kiln
