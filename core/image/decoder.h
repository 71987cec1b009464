// Decodes a file a row at a time, to the bytes of Pillow's `convert("RGB")`.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/image/orientation.h"
#include "core/image/pacer.h"
#include "core/image/size.h"

namespace kiln {

// Takes a picture's rows from the top down. A row is valid only during the call.
using RowSink = absl::FunctionRef<absl::Status(const uint8_t* row)>;

struct ImageHeader {
  std::string_view format;
  // As stored, before `orientation`.
  ImageSize size;
  // The bytes of a pixel in a decoded row: 3 for RGB, or 1 for grey.
  int channels = 0;
  ImageOrientation orientation;
  // What decoding takes, as in ImageInfo.
  size_t scratch_bytes = 0;
  int64_t work = 0;
  // As in ImageInfo.
  size_t inflated_bytes = 0;
};

// Not thread-safe. It borrows the file's bytes.
class ImageDecoder {
 public:
  // Reads the header. Fails as ImagePreprocessor::Inspect() does.
  static absl::StatusOr<std::unique_ptr<ImageDecoder>> Open(std::string_view file,
                                                            int64_t max_pixels);

  ImageDecoder(const ImageDecoder&) = delete;
  ImageDecoder& operator=(const ImageDecoder&) = delete;
  virtual ~ImageDecoder() = default;

  const ImageHeader& header() const { return header_; }

  // Call it once. It may find damage after it has given `sink` every row.
  virtual absl::Status Decode(RowSink sink, ImagePacer& pacer) = 0;

 protected:
  ImageDecoder() = default;

  ImageHeader header_;
};

// Open(), for a file that starts as that format.
absl::StatusOr<std::unique_ptr<ImageDecoder>> OpenJpeg(std::string_view file, int64_t max_pixels);
absl::StatusOr<std::unique_ptr<ImageDecoder>> OpenPng(std::string_view file, int64_t max_pixels);

// The refusal of a picture with more than `max_pixels`. `what` is the subject of its sentence.
absl::Status CheckImagePixels(std::string_view what, ImageSize size, int64_t max_pixels);

}  // namespace kiln
