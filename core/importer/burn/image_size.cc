#include "core/importer/burn/image_size.h"

#include <vector>

namespace kiln {
namespace {

// The pixels in each channel after the convolutions and pools. 0 if the image is too small.
int64_t CellsAfter(const std::vector<const Layer*>& convolutions, const GuessedImage& size) {
  int64_t cells = 1;
  for (const int axis : {2, 3}) {
    int64_t side = size.sides[axis - 2];
    for (const Layer* layer : convolutions) {
      const int64_t lost = layer->shape[axis] - 1;
      side -= size.padded ? lost % 2 : lost;
      if (size.pools == GuessedImage::Pools::kAfterEach) side /= 2;
      if (side <= 0) return 0;
    }
    cells *= size.pools == GuessedImage::Pools::kAfterLast ? side / 2 : side;
  }
  return cells;
}

}  // namespace

std::optional<GuessedImage> GuessImageSize(std::span<const Layer> layers,
                                           std::optional<std::array<int64_t, 2>> known) {
  std::vector<const Layer*> convolutions;
  for (; !layers.empty(); layers = layers.subspan(1)) {
    if (layers[0].kind == Layer::Kind::kConv2d) {
      convolutions.push_back(layers.data());
    } else if (!layers[0].is_norm()) {
      break;
    }
  }
  if (convolutions.empty() || layers.empty() || layers[0].kind != Layer::Kind::kLinear) return {};
  const int64_t channels = convolutions.back()->out;
  // One feature for each channel most likely comes from a global average pool, which fits any size.
  if (layers[0].in == channels) return {};
  using enum GuessedImage::Pools;
  for (const int64_t side : {28, 32, 64, 224, 128, 256, 96, 48, 16, 8}) {
    for (const GuessedImage::Pools pools : {kAfterEach, kAfterLast, kNone}) {
      for (const bool padded : {false, true}) {
        const GuessedImage size = {known.value_or(std::array{side, side}), padded, pools};
        if (CellsAfter(convolutions, size) * channels == layers[0].in) return size;
      }
    }
  }
  return {};
}

}  // namespace kiln
