// How large a convolutional network's images probably are. Thread-safe.

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "core/importer/burn/layers.h"

namespace kiln {

struct ImageSize {
  enum class Pools : uint8_t { kNone, kAfterEach, kAfterLast };

  // Its rows and columns.
  std::array<int64_t, 2> sides;
  // Whether each convolution pads so as to keep the size.
  bool padded = false;
  // Which convolutions are followed by a pool that halves the image.
  Pools pools = Pools::kNone;
};

// A common design that takes an image, through the 2-D convolutions that start `layers`, to the
// number of features that the linear layer after them reads. Unless its sides are `known`, it tries
// common square ones.
std::optional<ImageSize> GuessImageSize(std::span<const Layer> layers,
                                        std::optional<std::array<int64_t, 2>> known);

}  // namespace kiln
