#include "core/importer/hugging_face/image/steps.h"

#include <cmath>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/errors/quote.h"

namespace kiln {

absl::StatusOr<int64_t> CheckedPixels(const Config& config, std::string_view what, double length) {
  constexpr double kLongest = 1 << 16;
  ABSL_RETURN_IF_ERROR(config.status());
  if (length >= 1 && length <= kLongest && length == std::floor(length)) {
    return static_cast<int64_t>(length);
  }
  return config.Refuse(absl::StrCat(length, " pixels as the ", what));
}

absl::StatusOr<PixelSize> ReadPixelSize(const Config& config, std::string_view key,
                                        int64_t fallback) {
  const std::string json = config.Json(key);
  std::vector<double> sides;
  if (json.starts_with('{')) {
    const Config size = config.At(key);
    if (size.Keys() == std::vector<std::string>{"height", "width"}) {
      sides = {size.Number("height", 0), size.Number("width", 0)};
    }
  } else if (json.starts_with('[')) {
    sides = config.Numbers(key);
  } else {
    sides.assign(2, config.Number(key, fallback));
  }
  if (sides.size() != 2) {
    return config.Refuse(absl::StrCat("the ", key, " ", Printable(json.substr(0, 80))));
  }
  ABSL_ASSIGN_OR_RETURN(const int64_t height, CheckedPixels(config, key, sides[0]));
  ABSL_ASSIGN_OR_RETURN(const int64_t width, CheckedPixels(config, key, sides[1]));
  return PixelSize{height, width};
}

}  // namespace kiln
