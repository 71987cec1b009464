// The recorded pictures, and a short way to preprocess one.

#pragma once

#include <google/protobuf/text_format.h>

#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "core/image/preprocessor.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace kiln::test {

inline constexpr int64_t kAnyPixels = int64_t{1} << 27;

inline std::string Photo(const std::string& name) {
  return ReadBytes(SourcePath("tests/data/photos/files") / name);
}

inline absl::StatusOr<ImagePreprocessor> Preprocessor(const std::string& text = "") {
  v1::ImageModel model;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &model)) << text;
  return ImagePreprocessor::Create(model);
}

inline absl::StatusOr<std::vector<float>> Preprocess(
    std::string_view file, const ImagePreprocessor& preprocessor = Must(Preprocessor())) {
  // In a buffer of its own, so that the sanitizers see a read beyond it.
  const std::vector<char> copy(file.begin(), file.end());
  file = {copy.data(), copy.size()};
  ABSL_ASSIGN_OR_RETURN(const ImageInfo info, preprocessor.Inspect(file, kAnyPixels));
  std::vector<float> input(info.floats, NAN);
  ABSL_RETURN_IF_ERROR(preprocessor.Run(file, input, absl::OkStatus));
  return input;
}

}  // namespace kiln::test
