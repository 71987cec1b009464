// One call of conv_transpose1d, and its result in float64 straight from the formula.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/tensor/named.h"

namespace kiln::test {

struct Layer {
  int64_t batch = 1;
  int64_t groups = 1;
  // The channels of one group.
  int64_t inputs = 1;
  int64_t outputs = 1;
  int64_t taps = 1;
  int64_t frames = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding = 0;
  int64_t padding_out = 0;

  int64_t length() const {
    return (frames - 1) * stride + dilation * (taps - 1) + 1 + padding_out - 2 * padding;
  }
  Shape output_shape() const { return {batch, groups * outputs, length()}; }

  // As OpRunner takes it.
  std::string Op() const;
  std::string Describe() const;

  // Normally distributed x, weight and bias.
  NamedTensors Tensors(DType x = DType::kFp32, DType weights = DType::kFp32) const;

  std::vector<double> Reference(const NamedTensors& tensors) const;
};

}  // namespace kiln::test
