#include "core/image/preprocessor.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "core/errors/invalid.h"
#include "core/image/decoder.h"
#include "core/image/resize.h"

namespace kiln {
namespace {

// Beyond any model's input, and small enough that no product of sizes overflows.
constexpr int64_t kLongestSide = 1 << 16;
// Before the crop. NEAREST has to step through the pixels that are cropped away.
constexpr int64_t kLongestResizedSide = 1 << 24;

absl::Status CheckSide(std::string_view field, int64_t length) {
  if (length >= 1 && length <= kLongestSide) return absl::OkStatus();
  return Invalid(field, " must be from 1 to ", kLongestSide, ", but is ", length);
}

absl::StatusOr<ImageSize> CheckedSize(std::string_view field, const v1::ImageModel::Size& size) {
  ABSL_RETURN_IF_ERROR(CheckSide(absl::StrCat(field, ".height"), size.height()));
  ABSL_RETURN_IF_ERROR(CheckSide(absl::StrCat(field, ".width"), size.width()));
  return ImageSize{size.height(), size.width()};
}

absl::StatusOr<std::array<float, 3>> PerChannel(std::string_view field,
                                                const google::protobuf::RepeatedField<float>& given,
                                                int channels, float otherwise) {
  std::array<float, 3> values = {otherwise, otherwise, otherwise};
  if (given.size() > 1 && given.size() != channels) {
    return Invalid(field, " must have one number", channels == 1 ? " for GREY" : " or three",
                   ", but has ", given.size());
  }
  for (int c = 0; c < channels && !given.empty(); ++c) {
    values[c] = given[c % given.size()];
    if (!std::isfinite(values[c])) return Invalid(field, " must be finite, but has ", values[c]);
  }
  return values;
}

// Where a crop of `kept` pixels starts in `length`. Negative if it starts in the padding.
int64_t CropStart(int64_t length, int64_t kept, bool as_torchvision) {
  const int64_t margin = length - kept;
  if (!as_torchvision) return margin >> 1;
  return margin / 2 + (margin % 4 == 3 ? 1 : 0);
}

// Pillow's `convert("L")`, which is ITU-R BT.601 in fixed point.
void RgbToGrey(const uint8_t* rgb, std::span<uint8_t> grey) {
  for (uint8_t& pixel : grey) {
    pixel = (19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + (1 << 15)) >> 16;
    rgb += 3;
  }
}

}  // namespace

// How one photo becomes the input. It is resized as it is stored, and turned upright only as its
// floats are written, so that it is never held whole.
struct ImagePreprocessor::Geometry {
  ImageSize upright;
  ImageSize result;
  ImageResize resize;
  // In pixels of the result: where the first resized pixel goes, and the steps to the next pixel of
  // its row and to the next row.
  int64_t origin = 0;
  int64_t column_step = 0;
  int64_t row_step = 0;
};

absl::StatusOr<ImagePreprocessor> ImagePreprocessor::Create(const v1::ImageModel& model) {
  ImagePreprocessor made;
  if (!v1::ImageModel::Color_IsValid(model.color())) {
    return Invalid("color must be RGB, BGR or GREY, but is ", model.color());
  }
  made.color_ = model.color();
  made.channels_last_ = model.channels_last();

  if (model.has_size()) {
    ABSL_ASSIGN_OR_RETURN(made.size_, CheckedSize("size", model.size()));
  } else if (model.has_shortest_edge()) {
    ABSL_RETURN_IF_ERROR(CheckSide("shortest_edge", model.shortest_edge()));
    made.shortest_edge_ = model.shortest_edge();
  }
  if (model.resize_case() != v1::ImageModel::RESIZE_NOT_SET) {
    if (model.filter() == v1::ImageModel::FILTER_UNSPECIFIED ||
        !v1::ImageModel::Filter_IsValid(model.filter())) {
      return Invalid(model.has_size() ? "size" : "shortest_edge",
                     " needs a filter: NEAREST, BOX, BILINEAR, HAMMING, BICUBIC or LANCZOS");
    }
    made.filter_ = model.filter();
  }
  if (model.has_crop()) {
    ABSL_ASSIGN_OR_RETURN(made.crop_, CheckedSize("crop", model.crop()));
  }
  made.round_crop_ = model.round_crop();

  const double rescale = model.has_rescale() ? model.rescale() : 1.0 / 255;
  if (!std::isfinite(rescale) || rescale == 0) {
    return Invalid("rescale must be finite and not 0, but is ", rescale);
  }
  ABSL_ASSIGN_OR_RETURN(const auto mean, PerChannel("mean", model.mean(), made.channels(), 0));
  ABSL_ASSIGN_OR_RETURN(const auto deviation, PerChannel("std", model.std(), made.channels(), 1));
  for (int c = 0; c < made.channels(); ++c) {
    if (deviation[c] == 0) return Invalid("std must not have a 0");
    for (int byte = 0; byte < 256; ++byte) {
      // transformers rescales in double precision, and normalizes in single.
      const float value = (static_cast<float>(byte * rescale) - mean[c]) / deviation[c];
      if (!std::isfinite(value)) {
        return Invalid("rescale, mean and std turn the byte ", byte, " into ", value);
      }
      made.values_[c][byte] = value;
    }
  }
  return made;
}

absl::StatusOr<ImagePreprocessor::Geometry> ImagePreprocessor::Measure(
    const ImageHeader& header) const {
  const ImageOrientation turn = header.orientation;
  ImageSize upright = header.size;
  if (turn.transposes) std::swap(upright.height, upright.width);

  ImageSize resized = size_.value_or(upright);
  if (shortest_edge_ > 0) {
    const int64_t shorter = std::min(upright.height, upright.width);
    resized = {upright.height * shortest_edge_ / shorter, upright.width * shortest_edge_ / shorter};
    if (std::max(resized.height, resized.width) > kLongestResizedSide) {
      return Invalid("the ", header.format, " of ", upright.width, " x ", upright.height,
                     " pixels would be resized to ", resized.width, " x ", resized.height,
                     ", but a side may have at most ", kLongestResizedSide);
    }
  }

  Geometry made = {.upright = upright, .result = crop_.value_or(resized)};
  // Lays an upright axis, whose pixels are `stride` apart in the result, on a stored one.
  const auto lay = [&](int64_t ImageSize::* side, int64_t stride, bool across) {
    const int64_t start = CropStart(resized.*side, made.result.*side, round_crop_);
    ResizeAxis& axis = across ? made.resize.across : made.resize.down;
    axis = {.from = upright.*side,
            .to = resized.*side,
            .first = std::max<int64_t>(start, 0),
            .count = std::min(resized.*side, made.result.*side),
            .filter = filter_,
            .reversed = across ? turn.reverses_columns : turn.reverses_rows};
    made.origin += (axis.first - start + (axis.reversed ? axis.count - 1 : 0)) * stride;
    (across ? made.column_step : made.row_step) = axis.reversed ? -stride : stride;
  };
  lay(&ImageSize::width, 1, !turn.transposes);
  lay(&ImageSize::height, made.result.width, turn.transposes);

  // Pillow 13's order of the passes.
  const int64_t rows_lost = upright.height - resized.height;
  const bool height_first = rows_lost > 0 && rows_lost > 2 * (upright.width - resized.width);
  made.resize.across_first = height_first == turn.transposes;
  made.resize.channels = std::min(header.channels, channels());
  return made;
}

absl::StatusOr<ImageInfo> ImagePreprocessor::Inspect(std::string_view file,
                                                     int64_t max_pixels) const {
  ABSL_ASSIGN_OR_RETURN(const auto decoder, ImageDecoder::Open(file, max_pixels));
  const ImageHeader& header = decoder->header();
  ABSL_ASSIGN_OR_RETURN(const Geometry geometry, Measure(header));
  if (!fixed_size()) {
    ABSL_RETURN_IF_ERROR(CheckImagePixels(absl::StrCat("once resized, the ", header.format),
                                          geometry.result, max_pixels));
  }
  const int64_t floats = geometry.result.pixels() * channels();
  return ImageInfo{
      .format = header.format,
      .size = geometry.upright,
      .result = geometry.result,
      .floats = static_cast<size_t>(floats),
      .scratch_bytes = header.scratch_bytes + header.size.width + geometry.resize.ScratchBytes(),
      .work = header.work + geometry.resize.Work() + 3 * floats,
      .inflated_bytes = header.inflated_bytes};
}

absl::Status ImagePreprocessor::Run(std::string_view file, std::span<float> input,
                                    absl::FunctionRef<absl::Status()> proceed) const {
  ABSL_ASSIGN_OR_RETURN(const auto decoder,
                        ImageDecoder::Open(file, std::numeric_limits<int64_t>::max()));
  const ImageHeader& header = decoder->header();
  ABSL_ASSIGN_OR_RETURN(const Geometry geometry, Measure(header));
  const ImageResize& resize = geometry.resize;
  const int64_t pixels = geometry.result.pixels();
  if (std::ssize(input) != pixels * channels()) {
    return absl::InternalError(absl::StrCat("the photo makes ", pixels * channels(),
                                            " floats, but there is room for ", input.size()));
  }
  const int64_t pixel_stride = channels_last_ ? channels() : 1;
  const int64_t channel_stride = channels_last_ ? 1 : pixels;
  const bool padded = resize.across.count * resize.down.count < pixels;
  for (int c = 0; padded && c < channels(); ++c) {
    for (int64_t i = 0; i < pixels; ++i) {
      input[c * channel_stride + i * pixel_stride] = values_[c][0];
    }
  }

  ImagePacer pacer(proceed);
  const auto decode = [&](RowSink sink) {
    if (header.channels == resize.channels) return decoder->Decode(sink, pacer);
    std::vector<uint8_t> grey(header.size.width);
    const auto convert = [&](const uint8_t* rgb) {
      RgbToGrey(rgb, grey);
      return sink(grey.data());
    };
    return decoder->Decode(convert, pacer);
  };
  int64_t first = geometry.origin;
  const auto write = [&](const uint8_t* row) {
    for (int c = 0; c < channels(); ++c) {
      const int source = resize.channels == 1 ? 0 : color_ == v1::ImageModel::BGR ? 2 - c : c;
      for (int64_t x = 0; x < resize.across.count; ++x) {
        input[c * channel_stride + (first + x * geometry.column_step) * pixel_stride] =
            values_[c][row[x * resize.channels + source]];
      }
    }
    first += geometry.row_step;
    return pacer.Spend(resize.across.count * channels());
  };
  return resize.Run(decode, write, pacer);
}

}  // namespace kiln
