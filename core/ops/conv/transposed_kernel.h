// Runs a 1-D transposed convolution as matrix multiplications and overlap-add.
//
// A block of weights [outputs * taps, inputs] is multiplied by a tile of x [inputs, frames], and
// OverlapAdd() adds each product to y while it is still in the cache. So x and y stay
// channels-first, and the primitives depend on neither the length, the batch, the stride nor the
// dilation. Nothing is multiplied by padding: the work is that of the definition, and a NaN reaches
// only its own outputs.
//
// oneDNN's deconvolution compiles anew for each length, refuses a large padding_out, and is slow
// channels-first.

#pragma once

#include <cstddef>
#include <utility>

#include "core/ops/conv/geometry.h"
#include "core/ops/conv/transposed_weights.h"
#include "core/ops/op.h"

namespace kiln {

// Thread-safe. Before its padding is cut, y must be no longer than kMaxUncutLength.
class TransposedKernel final : public Kernel {
 public:
  TransposedKernel(TransposedWeights weights, Placement placement)
      : weights_(std::move(weights)), placement_(placement) {}

  // Bounds on what Run() allocates. `y` must have passed CheckedBytes().
  static size_t ScratchBytesPerThread(const FilterSizes& filter);
  static size_t ScratchBytes(const TensorSpec& y);

  absl::Status Run(const NamedTensors& inputs, NamedTensors& outputs,
                   Context& context) const override;

 private:
  TransposedWeights weights_;
  Placement placement_;
};

}  // namespace kiln
