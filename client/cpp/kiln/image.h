// The settings of the Client's calls that take images. kiln/v1/image.proto says more of each.

#pragma once

#include <cstdint>
#include <optional>

#include "kiln/v1/text.pb.h"

namespace kiln {

struct EmbedImagesSettings {
  // Keeps the first values of each vector.
  std::optional<int32_t> dimensions = {};
  // Then scales it to length 1. A model that normalizes does so either way.
  bool normalize = false;
};

struct ClassifyImagesSettings {
  // Returns only the best labels of each image. Default: all.
  std::optional<int32_t> top_k = {};
  // Default: as the model's own library gives them.
  v1::Scores scores = v1::SCORES_UNSPECIFIED;
};

}  // namespace kiln
