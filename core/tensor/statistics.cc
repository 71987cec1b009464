#include "core/tensor/statistics.h"

#include <algorithm>
#include <cmath>

#include "core/tensor/convert.h"

namespace kiln {

ValueStatistics Measure(const Tensor& tensor) {
  const std::span<const std::byte> bytes = tensor.bytes();
  const size_t width = ElementSize(tensor.dtype());
  double min = std::numeric_limits<double>::infinity();
  double max = -min;
  long double sum = 0;  // FP64 values can overflow a double.
  int64_t finite = 0;
  for (size_t at = 0; at < bytes.size(); at += width) {
    const double value = LoadElement(tensor.dtype(), &bytes[at]);
    if (!std::isfinite(value)) continue;
    min = std::min(min, value);
    max = std::max(max, value);
    sum += value;
    ++finite;
  }
  const int64_t not_finite = tensor.elements() - finite;
  if (finite == 0) return {.not_finite = not_finite};
  return {min, max, static_cast<double>(sum / finite), not_finite};
}

}  // namespace kiln
