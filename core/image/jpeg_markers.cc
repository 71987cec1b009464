#include "core/image/jpeg_markers.h"

#include <algorithm>
#include <optional>
#include <string>

#include "absl/strings/strip.h"
#include "core/errors/invalid.h"
#include "core/image/bytes.h"

namespace kiln {
namespace {

constexpr uint8_t kEndOfImage = 0xd9;
constexpr uint8_t kStartOfScan = 0xda;
constexpr uint8_t kApp0 = 0xe0;
constexpr uint8_t kApp1 = 0xe1;

struct JpegSegment {
  uint8_t marker;
  std::string_view data;
};

// Takes the next marker that has a length off `rest`, passing over a scan's data and any other
// bytes. Nothing at the end of the picture or of the file.
std::optional<JpegSegment> NextJpegSegment(std::string_view& rest) {
  while (true) {
    const size_t at = rest.find('\xff');
    if (at == std::string_view::npos || at + 4 > rest.size()) return std::nullopt;
    const uint8_t marker = rest[at + 1];
    if (marker == kEndOfImage) return std::nullopt;
    // An escaped 0xff, padding, a restart or the start of the picture.
    if (marker < 0xc0 || marker == 0xff || (marker >= 0xd0 && marker <= 0xd8)) {
      rest.remove_prefix(at + 1);
      continue;
    }
    const size_t length = std::max<size_t>(ReadUnsigned(rest.substr(at + 2, 2)), 2) - 2;
    const std::string_view data = rest.substr(at + 4, length);
    rest.remove_prefix(at + 4 + data.size());
    return JpegSegment{marker, data};
  }
}

}  // namespace

absl::StatusOr<ImageOrientation> ReadJpegOrientation(std::string_view file) {
  using std::string_view_literals::operator""sv;
  std::string exif;
  std::string_view xmp;
  bool has_resolution = false;
  while (const std::optional<JpegSegment> segment = NextJpegSegment(file)) {
    auto [marker, data] = *segment;
    if (marker == kStartOfScan) break;
    if (marker == kApp0 && data.starts_with("JFIF") && data.size() >= 12) {
      has_resolution |= data[7] == 1 || data[7] == 2;
    } else if (marker == kApp1 && data.starts_with("Exif\0\0"sv)) {
      // It may go on over several segments, each with the prefix.
      exif += data.substr(exif.empty() ? 0 : 6);
    } else if (marker == kApp1 && absl::ConsumePrefix(&data, "http://ns.adobe.com/xap/1.0/\0"sv)) {
      xmp = data;
    }
  }
  if (const std::optional<ImageOrientation> read = ReadOrientation(exif, xmp)) return *read;
  // Pillow forgives the fault if it first meets it while it looks for a resolution.
  if (!has_resolution) return ImageOrientation();
  return Invalid("the JPEG is damaged: its EXIF data has no TIFF header");
}

int64_t CountJpegScans(std::string_view file) {
  int64_t scans = 0;
  while (const std::optional<JpegSegment> segment = NextJpegSegment(file)) {
    if (segment->marker == kStartOfScan) ++scans;
  }
  return scans;
}

}  // namespace kiln
