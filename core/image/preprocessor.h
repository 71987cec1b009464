// Turns the bytes of a JPEG or PNG file into a model's input.

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/image/size.h"
#include "kiln/v1/image_model.pb.h"

namespace kiln {

struct ImageHeader;

// What a file's header says, and what preprocessing the file will cost.
struct ImageInfo {
  // "JPEG" or "PNG". A string literal.
  std::string_view format;
  // The photo's size once it is upright.
  ImageSize size;
  // The size of the model's input.
  ImageSize result;
  // The number of floats in that input.
  size_t floats = 0;
  // An upper bound on the memory that Run() allocates. It does not count the file or the floats.
  size_t scratch_bytes = 0;
  // A generous estimate of Run()'s time on one core, in nanoseconds.
  int64_t work = 0;
  // The metadata that Inspect() inflated: at most 2 MiB. Its time grows with this and with the
  // file.
  size_t inflated_bytes = 0;
};

// The preprocessing that an ImageModel describes. Its result equals, bit for bit, that of
// transformers' `load_image` and an image processor that works with Pillow.
//
// Thread-safe. It starts no threads, so run several photos at once to use several cores.
class ImagePreprocessor {
 public:
  // Reads the fields from `color` to `std`. INVALID_ARGUMENT names one that is wrong.
  static absl::StatusOr<ImagePreprocessor> Create(const v1::ImageModel& model);

  // 3, or 1 for GREY.
  int channels() const { return color_ == v1::ImageModel::GREY ? 1 : 3; }
  bool channels_last() const { return channels_last_; }
  // The size of every result, unless that depends on the photo.
  std::optional<ImageSize> fixed_size() const { return crop_ ? crop_ : size_; }

  // Reads the header, and decodes no pixels. INVALID_ARGUMENT names another format, or a fault in
  // the header. RESOURCE_EXHAUSTED, a refusal for "image_pixels", means that the photo or the
  // result has more than `max_pixels`.
  absl::StatusOr<ImageInfo> Inspect(std::string_view file, int64_t max_pixels) const;

  // Decodes a file that Inspect() has accepted. `input` has ImageInfo::floats elements, and gets
  // [channels, height, width], or [height, width, channels] if channels_last().
  //
  // INVALID_ARGUMENT means that the file is truncated or damaged. Calls `proceed` about once a
  // millisecond, and returns its error. Throws std::bad_alloc.
  absl::Status Run(std::string_view file, std::span<float> input,
                   absl::FunctionRef<absl::Status()> proceed) const;

 private:
  struct Geometry;

  ImagePreprocessor() = default;

  absl::StatusOr<Geometry> Measure(const ImageHeader& header) const;

  v1::ImageModel::Color color_ = v1::ImageModel::RGB;
  bool channels_last_ = false;
  std::optional<ImageSize> size_;
  int64_t shortest_edge_ = 0;
  v1::ImageModel::Filter filter_ = v1::ImageModel::NEAREST;
  std::optional<ImageSize> crop_;
  bool round_crop_ = false;
  // The rescaled and normalized value of each byte, in each of the input's channels.
  std::array<std::array<float, 256>, 3> values_ = {};
};

}  // namespace kiln
