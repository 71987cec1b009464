#include "core/image/preprocessor.h"

#include <cmath>

#include "absl/status/status_macros.h"
#include "core/errors/invalid.h"

namespace kiln {
namespace {

// Beyond any model's input, and small enough that no product of sizes overflows.
constexpr int64_t kLongestSide = 1 << 16;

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

}  // namespace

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

absl::StatusOr<ImageInfo> ImagePreprocessor::Inspect(std::string_view, int64_t) const {
  return absl::UnimplementedError("images are not decoded yet");
}

absl::Status ImagePreprocessor::Run(std::string_view, std::span<float>,
                                    absl::FunctionRef<absl::Status()>) const {
  return absl::UnimplementedError("images are not decoded yet");
}

}  // namespace kiln
