// How large a convolutional network's images probably are. Thread-safe.

#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "core/draft/layers.h"

namespace kiln {

struct ImageSize {
  enum class Pools : uint8_t { kNone, kAfterEach, kAfterLast };

  int64_t side = 0;
  // Whether each convolution pads so as to keep the size.
  bool padded = false;
  // Which convolutions are followed by a pool that halves the image.
  Pools pools = Pools::kNone;
};

// A common size of square image, and a common design, that take the 2-D convolutions that start
// `layers` to the number of features that the linear layer after them reads.
std::optional<ImageSize> GuessImageSize(std::span<const Layer> layers);

}  // namespace kiln
