// Which way up a photo is, read from its metadata as Pillow's `exif_transpose` reads it.

#pragma once

#include <optional>
#include <string_view>

namespace kiln {

// What turns the stored pixels upright: first the reversals, then the transposition.
struct ImageOrientation {
  bool reverses_rows = false;
  bool reverses_columns = false;
  bool transposes = false;
};

// The orientation in `exif`, or else that in `xmp`. Either may be empty. Nothing if `exif` does not
// start as EXIF data does; damage further on only hides the tags that follow it.
std::optional<ImageOrientation> ReadOrientation(std::string_view exif, std::string_view xmp);

}  // namespace kiln
