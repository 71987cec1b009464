// Summary statistics of a tensor's values. Thread-safe.

#pragma once

#include <cstdint>
#include <limits>

#include "core/tensor/tensor.h"

namespace kiln {

struct ValueStatistics {
  // These three are of the finite values, and NaN if there are none.
  double min = std::numeric_limits<double>::quiet_NaN();
  double max = min;
  double mean = min;
  int64_t not_finite = 0;
};

ValueStatistics Measure(const Tensor& tensor);

}  // namespace kiln
