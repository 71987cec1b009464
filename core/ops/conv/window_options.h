// The attributes that convolutions and pools share, their checks, and the shapes that follow.

#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/errors/invalid.h"
#include "core/ops/conv/window.h"
#include "core/ops/op.h"
#include "core/tensor/spec.h"

namespace kiln {

inline bool IsKnown(const TensorSpec& spec) {
  return std::ranges::count(spec.shape, kUnknownSize) == 0;
}

// The largest kernel size, stride, dilation or padding. With it no position overflows.
inline constexpr int64_t kMostWindowCells = int64_t{1} << 30;

// A repeated attribute as a list, and an optional one as a list of one number or none.
template <typename Numbers>
Shape ListOf(const Numbers& numbers) {
  return Shape(numbers.begin(), numbers.end());
}
inline Shape ListOf(bool given, int64_t number) { return given ? Shape{number} : Shape{}; }

// Checks that `list` is empty, or has one number or `axes` of them, each from 1 to
// kMostWindowCells.
absl::Status CheckAxisList(std::string_view name, const Shape& list, int axes);

// The number for `axis` in a list that has passed CheckAxisList().
inline int64_t ForAxis(const Shape& list, int axis, int64_t otherwise = 1) {
  return list.empty() ? otherwise : list[list.size() == 1 ? 0 : axis];
}

// As given. An empty list means 1, or no padding.
struct WindowOptions {
  // 1 or 2.
  int axes;
  bool channels_last;
  Shape kernel_size;
  Shape stride;
  Shape dilation;
  Shape padding;
  bool padding_same = false;
  bool ceil_mode = false;
  // Only with `ceil_mode`.
  bool keep_last_window = false;
  std::string_view stride_name = "stride";

  // Checks the attributes, and the type and rank of x. The other methods rely on it.
  absl::Status Check(const TensorSpec& x) const;

  Slides slides() const;

  bool strided() const {
    return std::ranges::any_of(stride, [](int64_t step) { return step > 1; });
  }
  bool has_even_kernel() const {
    return std::ranges::any_of(kernel_size, [](int64_t size) { return size % 2 == 0; });
  }

  int channel_axis() const { return channels_last ? axes + 1 : 1; }
  int spatial_axis(int axis) const { return axis + (channels_last ? 1 : 2); }

  // x, with the number of windows for each spatial size. Sizes may be unknown.
  absl::StatusOr<TensorSpec> Windows(const TensorSpec& x) const;
};

// The `grows_in_steps` of an op that slides windows.
inline bool WindowsGrowInSteps(const v1::Op& /*op*/) { return true; }

// The first release of Burn whose `Same` padding takes account of the stride.
inline constexpr BurnRelease kStridedSame = {21, 0};

// What `Same` padding meant to an earlier release, if it differs for these windows.
std::optional<ChangedDefault> FindChangedSame(BurnRelease release, const WindowOptions& window);

// `spec` with each unknown size as 0, or INVALID_ARGUMENT if the sizes that are known overflow.
absl::StatusOr<TensorSpec> KnownPart(std::string_view name, const TensorSpec& spec);

}  // namespace kiln
