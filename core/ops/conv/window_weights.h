// A convolution's weights and bias as MultiplyWindows() takes them. Immutable once packed.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/ops/conv/layer.h"

namespace kiln {

// Panels of [taps, inputs, width], one after another.
class WindowWeights {
 public:
  // Marks a column that is all zeros.
  static constexpr int64_t kNoOutput = -1;

  // `taps` has the layer's taps in the order wanted, and `outputs` the output of each column. Zeros
  // fill up the last panel. The layer has no groups.
  WindowWeights(const ConvLayer& layer, const ConvWeights& weights, std::span<const int64_t> taps,
                std::span<const int64_t> outputs, int64_t width);

  // What one holds.
  static size_t Bytes(const ConvLayer& layer, int64_t columns, int64_t width);

  int64_t columns() const { return std::ssize(bias_); }

  // `column` is the first of a panel.
  const float* PanelAt(int64_t column) const { return &panels_.values<float>()[column * depth_]; }
  const float* BiasAt(int64_t column) const { return &bias_[column]; }

 private:
  int64_t depth_;
  std::vector<float> bias_;
  Tensor panels_;
};

// 0, `step`, 2 * `step`, and so on: `count` numbers.
template <typename Number>
std::vector<Number> Multiples(int64_t count, int64_t step = 1) {
  std::vector<Number> numbers(count);
  for (int64_t i = 0; i < count; ++i) numbers[i] = static_cast<Number>(i * step);
  return numbers;
}

// Appends the offsets of the `channels` elements from `first` on.
void AppendTap(int64_t first, int64_t channels, std::vector<int32_t>& offsets);

}  // namespace kiln
