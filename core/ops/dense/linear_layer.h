// y = after(before(x) * weight + bias + residual), on rows of FP32.

#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "core/ops/dense/kernels.h"
#include "core/ops/dense/packed_matrix.h"
#include "core/ops/op.h"
#include "kiln/v1/fusion.pb.h"

namespace kiln::dense {

// Immutable. However many rows come, it compiles at most eleven matmuls for each width of strip.
class LinearLayer {
 public:
  // Adds what such a layer holds and uses to `outline`. Sizes may be unknown.
  static void Reserve(int64_t rows, int64_t inputs, int64_t outputs, const v1::Fusion& fusion,
                      Outline& outline);

  // `weight` is as for PackedMatrix, `bias` may be null, and CheckFusion() accepts `fusion`.
  static absl::StatusOr<LinearLayer> Pack(const Tensor& weight, bool transposed, const Tensor* bias,
                                          const v1::Fusion& fusion, Context& context);

  int64_t inputs() const { return matrix_.inputs(); }
  int64_t outputs() const { return matrix_.outputs(); }

  // `residual` is null unless the fusion has one. `y` may be it, and then `x` as well.
  absl::Status Run(const float* x, int64_t rows, const float* residual, float* y,
                   Context& context) const;

 private:
  struct Operands;
  class Worker;

  LinearLayer(PackedMatrix matrix, const Tensor* bias, v1::Fusion fusion);

  // Writes rows [begin, end) of before(x) in the type that the matmuls read.
  void Stage(const float* x, int64_t begin, int64_t end, std::byte* staged, RowScale* scales,
             Context& context) const;

  PackedMatrix matrix_;
  std::vector<float> bias_;  // Padded.
  v1::Fusion fusion_;
  Activation before_;
  Activation after_;  // Unless the matmuls apply it.
};

}  // namespace kiln::dense
