// The weights with which Pillow resizes one axis of a picture.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/image/pacer.h"
#include "kiln/v1/image_model.pb.h"

namespace kiln {

// An axis of `from` pixels becomes one of `to`, of which only `count` are kept, from `first` on.
struct ResizeAxis {
  int64_t from = 0;
  int64_t to = 0;
  int64_t first = 0;
  int64_t count = 0;
  v1::ImageModel::Filter filter = v1::ImageModel::NEAREST;
  // Whether the pixels come in the opposite order. The kept ones then leave in that order too.
  bool reversed = false;

  // An upper bound on the pixels that make one.
  int64_t MostTaps() const;
};

// For each pixel that is kept, the window of input pixels that makes it. No window starts or ends
// before the previous one does.
class ResizeTaps {
 public:
  // Fails only if `pacer` does.
  static absl::StatusOr<ResizeTaps> Create(const ResizeAxis& axis, ImagePacer& pacer);
  // An upper bound on the memory that Create() takes.
  static size_t Bytes(const ResizeAxis& axis);

  // The input pixels that are used: `used` of them, after `skipped`.
  int64_t skipped() const { return windows_.front().start; }
  int64_t used() const { return start(size() - 1) + windows_.back().count; }

  int64_t size() const { return windows_.size(); }
  // Counts from the first input pixel that is used.
  int64_t start(int64_t i) const { return windows_[i].start - skipped(); }
  // In the fixed point of BlendRows().
  std::span<const int32_t> weights(int64_t i) const {
    return std::span(weights_).subspan(windows_[i].offset, windows_[i].count);
  }

 private:
  struct Window {
    int32_t start;
    int32_t count;
    // In `weights_`.
    size_t offset;
  };

  void AddNearest(const ResizeAxis& axis);
  absl::Status AddFiltered(const ResizeAxis& axis, ImagePacer& pacer);

  std::vector<Window> windows_;
  std::vector<int32_t> weights_;
};

}  // namespace kiln
