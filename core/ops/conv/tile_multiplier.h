// Multiplies blocks of weights by a tile of a channels-first tensor.
//
// oneDNN multiplies a copy of the tile. With few rows of weights, copying would take as long as
// multiplying, so MultiplyWindows() reads x where it lies, and fetches what follows meanwhile.

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "core/ops/conv/geometry.h"
#include "core/ops/conv/transposed_weights.h"
#include "core/ops/dnnl/primitive.h"
#include "core/ops/op.h"

namespace kiln {

// One thread's buffers and primitive; not thread-safe.
class TileMultiplier {
 public:
  TileMultiplier(const FilterSizes& filter, const BlockSizes& blocks, Context& context);

  // A bound on what one allocates.
  static size_t Bytes(int64_t inputs, const BlockSizes& blocks);

  // Makes a tile of `frames` of `groups` of x [N, C, L], counting groups on through the batch. x
  // must be the same in every call.
  void Load(const Tensor& x, Interval groups, Interval frames);

  // Multiplies `weights` [groups, rows, inputs] by the tile, group by group. The result is
  // [groups, rows, pitch()], and lasts until the next call.
  const float* Multiply(const float* weights, int64_t rows);

  int64_t pitch() const { return pitch_; }

 private:
  struct Matmul {
    // Groups, rows and frames.
    std::array<int64_t, 3> shape = {};
    std::shared_ptr<const Primitive> primitive;
    std::optional<Execution> execution;
  };

  void MultiplyThin(const float* weights, int64_t rows, int64_t group, float* products) const;
  Execution& MatmulFor(int64_t rows, int64_t frames);
  float* PanelFrom(int64_t frame);

  const int64_t inputs_;
  const bool thin_;
  const int64_t panel_;
  const int64_t pitch_;
  Context& context_;
  // Panels of [groups, inputs, frames], of which the last may be narrow.
  Tensor tile_;
  Tensor products_;
  // The bounds of the groups and frames that it holds.
  std::array<int64_t, 4> loaded_ = {};
  int64_t groups_ = 0;
  // Rounded up, so that all lengths share a few primitives.
  int64_t frames_ = 0;
  // For a thin layer: the tile's first channel, the floats to the next, and where each row of a
  // group's weights starts.
  const float* channels_ = nullptr;
  int64_t channel_pitch_ = 0;
  std::vector<int32_t> starts_;
  Matmul whole_;
  Matmul narrow_;
};

}  // namespace kiln
