// A transposed convolution's weights as matrices, and the blocks in which they are multiplied.
// Immutable once packed.

#pragma once

#include <cstddef>
#include <cstdint>

#include "core/tensor/buffer_pool.h"
#include "core/tensor/tensor.h"

namespace kiln {

struct FilterSizes {
  int64_t groups;
  // The channels of one group.
  int64_t inputs;
  int64_t outputs;
  int64_t taps;
};

// The most of each axis that is multiplied in one step. The length of x has no say in it. A
// block is a run of whole rows: it has several groups only if it has all their outputs, and several
// outputs only if it has all their taps.
struct BlockSizes {
  int64_t groups;
  int64_t outputs;
  int64_t taps;
  int64_t frames;

  int64_t rows() const { return groups * outputs * taps; }
};

// No size of `filter` may be 0.
BlockSizes ChooseBlocks(const FilterSizes& filter);

struct TransposedWeights {
  // `weight` is [groups * inputs, outputs, taps], and `bias` may be null. Both may have any float
  // type and alignment.
  static TransposedWeights Pack(const FilterSizes& filter, const Tensor& weight, const Tensor* bias,
                                BufferPool& buffers);

  // What Pack() allocates.
  static size_t Bytes(const FilterSizes& filter);

  FilterSizes filter;
  // FP32 [groups, outputs, taps, inputs]. Every length and batch multiplies this one layout.
  Tensor matrices;
  // FP32 [groups * outputs]; zeros if there is none.
  Tensor bias;
};

}  // namespace kiln
