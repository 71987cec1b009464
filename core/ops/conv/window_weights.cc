#include "core/ops/conv/window_weights.h"

#include <algorithm>

#include "core/ops/simd/transpose.h"

namespace kiln {

WindowWeights::WindowWeights(const ConvLayer& layer, const ConvWeights& weights,
                             std::span<const int64_t> taps, std::span<const int64_t> outputs,
                             int64_t width)
    : depth_(layer.depth()),
      bias_(RoundUp(std::ssize(outputs), width)),
      panels_(Tensor::Allocate({DType::kFp32, {std::ssize(bias_), depth_}})) {
  std::vector<float> rows(width * depth_);
  for (int64_t first = 0; first < std::ssize(bias_); first += width) {
    float* to = rows.data();
    for (int64_t column = first; column < first + width; ++column) {
      if (column >= std::ssize(outputs) || outputs[column] == kNoOutput) {
        to = std::fill_n(to, depth_, 0.0F);
        continue;
      }
      bias_[column] = weights.bias[outputs[column]];
      const float* from = &weights.weight.values<float>()[outputs[column] * depth_];
      for (const int64_t tap : taps) {
        for (int64_t input = 0; input < layer.inputs; ++input) {
          *to++ = from[input * taps.size() + tap];
        }
      }
    }
    Transpose(rows.data(), depth_, width, depth_, &panels_.mutable_values<float>()[first * depth_],
              width);
  }
}

size_t WindowWeights::Bytes(const ConvLayer& layer, int64_t columns, int64_t width) {
  return RoundUp(columns, width) * (layer.depth() + 1) * sizeof(float);
}

void AppendTap(int64_t first, int64_t channels, std::vector<int32_t>& offsets) {
  for (int64_t i = 0; i < channels; ++i) offsets.push_back(static_cast<int32_t>(first + i));
}

}  // namespace kiln
