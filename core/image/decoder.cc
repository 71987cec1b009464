#include "core/image/decoder.h"

#include <string>

#include "absl/strings/match.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "core/errors/refusal.h"
#include "core/image/format.h"

namespace kiln {
namespace {

// What a caller sent in the place of a JPEG or a PNG.
std::string DescribeOtherFile(std::string_view file) {
  if (file.empty()) return "no bytes";
  if (const std::string_view format = ImageFormat(file); !format.empty()) {
    return absl::StrCat("a file in the ", format, " format");
  }
  if (absl::StartsWithIgnoreCase(file, "http://") || absl::StartsWithIgnoreCase(file, "https://")) {
    return "a URL, which the server never fetches";
  }
  if (file.starts_with("data:")) return "a data: URL in the place of the file's own bytes";
  if (file.starts_with("/9j/") || file.starts_with("iVBORw0KGg")) {
    return "base64 text in the place of the file's own bytes";
  }
  if (absl::StrContains(file.substr(0, 1024), "<svg")) return "a file in the SVG format";
  return absl::StrCat("bytes that start with ", Quoted(file.substr(0, 16)));
}

}  // namespace

absl::StatusOr<std::unique_ptr<ImageDecoder>> ImageDecoder::Open(std::string_view file,
                                                                 int64_t max_pixels) {
  const std::string_view format = ImageFormat(file);
  if (format == kJpegFormat) return OpenJpeg(file, max_pixels);
  if (format == kPngFormat) return OpenPng(file, max_pixels);
  return Invalid("expected a JPEG or a PNG, but got ", DescribeOtherFile(file));
}

absl::Status CheckImagePixels(std::string_view what, ImageSize size, int64_t max_pixels) {
  if (size.height == 0 || size.width <= max_pixels / size.height) return absl::OkStatus();
  return Refusal("image_pixels", absl::ResourceExhaustedError(absl::StrCat(
                                     what, " has ", size.width, " x ", size.height,
                                     " pixels, but --max-image-pixels is ", max_pixels)));
}

}  // namespace kiln
