// How large a convolutional network's images probably are. Thread-safe.

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "core/importer/burn/layers.h"

namespace kiln {

struct GuessedImage {
  enum class Pools : uint8_t { kNone, kAfterEach, kAfterLast };

  // Its rows and columns.
  std::array<int64_t, 2> sides;
  // Whether each convolution pads so as to keep the size.
  bool padded = false;
  // Which convolutions are followed by a pool that halves the image.
  Pools pools = Pools::kNone;
};

// Finds a common design in which the 2-D convolutions that start `layers` turn an image into as
// many features as the linear layer after them reads. Unless the image's sides are `known`, it
// tries common square sizes.
std::optional<GuessedImage> GuessImageSize(std::span<const Layer> layers,
                                           std::optional<std::array<int64_t, 2>> known);

}  // namespace kiln
