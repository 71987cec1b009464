#include "core/ops/conv/transposed_weights.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "core/ops/simd/convert.h"
#include "core/ops/simd/transpose.h"
#include "core/tensor/convert.h"

namespace kiln {
namespace {

// A tile of x (at most 512 KiB) and its products (128 KiB) stay in the L2 cache together.
constexpr int64_t kTileElements = 128 << 10;
constexpr int64_t kBlockRows = 128;
constexpr int64_t kBlockFrames = 256;

// Weights are transposed in patches that fit the L1 cache.
constexpr int64_t kPatchInputs = 16;
constexpr int64_t kPatchRows = 256;

// Reads `count` elements, at most kPatchRows, however `tensor` is aligned.
void ReadFloats(const Tensor& tensor, int64_t start, int64_t count, float* to) {
  const size_t size = ElementSize(tensor.dtype());
  const std::byte* from = tensor.buffer().get() + start * size;
  if (tensor.dtype() == DType::kFp32) {
    std::memcpy(to, from, count * size);
  } else if (tensor.dtype() == DType::kFp64) {
    for (int64_t i = 0; i < count; ++i) {
      to[i] = static_cast<float>(LoadElement(DType::kFp64, from + i * size));
    }
  } else {
    alignas(uint16_t) std::array<std::byte, kPatchRows * sizeof(uint16_t)> aligned;
    std::memcpy(aligned.data(), from, count * size);
    ToFp32(tensor.dtype(), aligned.data(), to, count);
  }
}

// Writes the [inputs, rows] matrix that starts at element `start` of `weight` as [rows, inputs].
void ReadTransposed(const Tensor& weight, int64_t start, int64_t inputs, int64_t rows, float* to) {
  float patch[kPatchInputs][kPatchRows];
  for (int64_t row = 0; row < rows; row += kPatchRows) {
    const int64_t height = std::min(kPatchRows, rows - row);
    for (int64_t input = 0; input < inputs; input += kPatchInputs) {
      const int64_t width = std::min(kPatchInputs, inputs - input);
      for (int64_t i = 0; i < width; ++i) {
        ReadFloats(weight, start + (input + i) * rows + row, height, patch[i]);
      }
      Transpose(patch[0], kPatchRows, width, height, to + row * inputs + input, inputs);
    }
  }
}

}  // namespace

BlockSizes ChooseBlocks(const FilterSizes& filter) {
  const auto fitting = [](int64_t room, int64_t each, int64_t most) {
    return std::clamp<int64_t>(room / each, 1, most);
  };
  const auto frames = static_cast<int64_t>(
      std::bit_floor<uint64_t>(fitting(kTileElements, filter.inputs, kBlockFrames)));
  return {.groups = std::min(fitting(kBlockRows, filter.outputs * filter.taps, filter.groups),
                             fitting(kTileElements, filter.inputs * frames, filter.groups)),
          .outputs = fitting(kBlockRows, filter.taps, filter.outputs),
          .taps = std::min(kBlockRows, filter.taps),
          .frames = frames};
}

TransposedWeights TransposedWeights::Pack(const FilterSizes& filter, const Tensor& weight,
                                          const Tensor* bias, BufferPool& buffers) {
  const int64_t channels = filter.groups * filter.outputs;
  TransposedWeights packed = {
      .filter = filter,
      .matrices = buffers.Allocate({DType::kFp32, {weight.elements()}}),
      .bias = Tensor::Allocate({DType::kFp32, {channels}}),
  };
  const int64_t rows = filter.outputs * filter.taps;
  const std::span<float> matrices = packed.matrices.mutable_values<float>();
  for (int64_t start = 0; start < matrices.size(); start += filter.inputs * rows) {
    ReadTransposed(weight, start, filter.inputs, rows, &matrices[start]);
  }

  const std::span<float> offsets = packed.bias.mutable_values<float>();
  std::ranges::fill(offsets, 0.0F);
  for (int64_t start = 0; bias != nullptr && start < channels; start += kPatchRows) {
    ReadFloats(*bias, start, std::min(kPatchRows, channels - start), &offsets[start]);
  }
  return packed;
}

size_t TransposedWeights::Bytes(const FilterSizes& filter) {
  return filter.groups * filter.outputs * (filter.taps * filter.inputs + 1) * sizeof(float);
}

}  // namespace kiln
