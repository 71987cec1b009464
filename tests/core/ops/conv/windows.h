// One call of a convolution or a sliding pool, and its result in float64 straight from the formula.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/tensor/named.h"

namespace kiln::test {

struct Side {
  int64_t size = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t after = 0;

  // Counted one by one.
  int64_t Windows(bool ceil_mode) const;
};

struct Windows {
  // "conv", "max_pool" or "avg_pool".
  std::string kind = "conv";
  int64_t batch = 1;
  int64_t groups = 1;
  // The channels of one group. A pool's are all groups of one.
  int64_t inputs = 1;
  int64_t outputs = 1;
  // One or two.
  std::vector<Side> sides;
  bool ceil_mode = false;
  bool count_include_pad = true;

  Shape output_shape() const;
  // The multiply-adds of the reference.
  int64_t work() const;

  // As OpRunner takes it.
  std::string Op() const;

  // Normally distributed x, and a convolution's weight and bias.
  NamedTensors Tensors() const;

  std::vector<double> Reference(const NamedTensors& tensors) const;
};

}  // namespace kiln::test
