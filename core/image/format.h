// Tells a picture's format from its first bytes. It is all inline, so it links no decoder.

#pragma once

#include <cstddef>
#include <string_view>

namespace kiln {

inline constexpr std::string_view kJpegFormat = "JPEG";
inline constexpr std::string_view kPngFormat = "PNG";

// The name of the format that `file` starts as, whether or not Kiln decodes it. Empty for anything
// else, such as a text. The first 32 bytes are enough.
constexpr std::string_view ImageFormat(std::string_view file) {
  using std::string_view_literals::operator""sv;
  struct Magic {
    size_t offset;
    std::string_view bytes;
    std::string_view format;
  };
  constexpr Magic kMagics[] = {
      {0, "\xff\xd8\xff", kJpegFormat},
      {0, "\x89PNG\r\n\x1a\n", kPngFormat},
      {0, "GIF87a", "GIF"},
      {0, "GIF89a", "GIF"},
      {8, "WEBPVP8", "WebP"},
      {4, "ftypavi", "AVIF"},
      {4, "ftyphei", "HEIC"},
      {4, "ftyphev", "HEIC"},
      {4, "ftypmif1", "HEIF"},
      {4, "ftypmsf1", "HEIF"},
      {0, "II*\0"sv, "TIFF"},
      {0, "MM\0*"sv, "TIFF"},
      {0, "II+\0"sv, "TIFF"},
      {0, "MM\0+"sv, "TIFF"},
      {0, "\xff\x0a", "JPEG XL"},
      {0, "\0\0\0\x0cJXL "sv, "JPEG XL"},
      {0, "\xff\x4f\xff\x51", "JPEG 2000"},
      {0, "\0\0\0\x0cjP  "sv, "JPEG 2000"},
      {0, "\0\0\1\0"sv, "ICO"},
      {0, "8BPS\0"sv, "PSD"},
      {0, "P5\n", "PGM"},
      {0, "P6\n", "PPM"},
      {0, "%PDF-", "PDF"},
      {0, "<svg", "SVG"},
  };
  for (const Magic& magic : kMagics) {
    if (file.size() > magic.offset && file.substr(magic.offset).starts_with(magic.bytes)) {
      return magic.format;
    }
  }
  // A text may start with "BM" too, but has no zeros.
  if (file.starts_with("BM") && file.size() > 17 && file.substr(15, 3) == "\0\0\0"sv) return "BMP";
  return {};
}

}  // namespace kiln
