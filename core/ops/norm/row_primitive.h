// oneDNN's layer normalization, on blocks of rows whose statistics are known. A thread may have
// one at a time.
//
// It is given the statistics because its own take two passes, and are FP32 sums that drift.

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/ops/dnnl/primitive.h"
#include "core/ops/norm/args.h"

namespace kiln::norm {

class RowPrimitive {
 public:
  // Each size of `block` is a primitive of its own.
  RowPrimitive(const Args& args, int64_t block);

  // Normalizes `rows.size()` rows of x: a whole block, or what is left after the last one.
  void Run(std::span<const Statistics> rows, const float* x, float* y);

 private:
  const Args& args_;
  const int64_t length_;
  std::vector<float> means_;
  std::vector<float> variances_;
  Execution& execution_;
};

}  // namespace kiln::norm
