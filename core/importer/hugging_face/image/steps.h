// What a model's library does to a photo before the model. Thread-safe.

#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/importer/json_config.h"

namespace kiln {

struct PixelSize {
  int64_t height = 0;
  int64_t width = 0;

  bool operator==(const PixelSize&) const = default;
};

// The members mean what those of ImageModel do.
struct ImageSteps {
  // For refusals: the settings that the steps were read from.
  Config source;
  bool converts_to_rgb = false;
  std::optional<PixelSize> size;
  std::optional<int64_t> shortest_edge;
  std::string_view filter;
  std::optional<PixelSize> crop;
  bool round_crop = false;
  double rescale = 1.0 / 255;
  std::vector<double> mean = {0};
  std::vector<double> deviation = {1};
};

// `length` as a side of an image. It is refused, as `what`, unless it is whole and within reason.
absl::StatusOr<int64_t> CheckedPixels(const Config& config, std::string_view what, double length);

// Reads one number for both sides, [height, width], or an object that has those two. If the key is
// absent, both sides are `fallback`.
absl::StatusOr<PixelSize> ReadPixelSize(const Config& config, std::string_view key,
                                        int64_t fallback);

}  // namespace kiln
