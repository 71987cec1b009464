// The size of a picture.

#pragma once

#include <cstdint>

namespace kiln {

struct ImageSize {
  int64_t height = 0;
  int64_t width = 0;

  int64_t pixels() const { return height * width; }
  bool operator==(const ImageSize&) const = default;
};

}  // namespace kiln
