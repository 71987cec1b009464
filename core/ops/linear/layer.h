// y = after(before(x) * weight + bias + residual), on rows of FP32.

#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "core/ops/linear/matrix.h"
#include "core/ops/op.h"
#include "core/ops/simd/activation.h"
#include "kiln/v1/fusion.pb.h"

namespace kiln::dense {

// Immutable. However many rows come, it compiles at most eleven matmuls for each width of strip.
class LinearLayer {
 public:
  // Adds what such a layer holds and uses to `outline`. Sizes may be unknown. `stored` is the type
  // of the weight; FP32 gives a bound for any.
  static void Reserve(int64_t rows, int64_t inputs, int64_t outputs, const v1::Fusion& fusion,
                      Outline& outline, DType stored = DType::kFp32);

  // `weight` is as for PlainMatrix, `bias` may be null, and CheckFusion() accepts `fusion`.
  static absl::StatusOr<LinearLayer> Pack(const Tensor& weight, bool transposed, const Tensor* bias,
                                          const v1::Fusion& fusion, Context& context);

  int64_t inputs() const { return matrix_->inputs(); }
  int64_t outputs() const { return matrix_->outputs(); }

  // `residual` is null unless the fusion has one. `y` may be it, and then `x` as well.
  absl::Status Run(const float* x, int64_t rows, const float* residual, float* y,
                   Context& context) const;

 private:
  LinearLayer(std::unique_ptr<const PackedMatrix> matrix, const Tensor* bias, Activation before);

  // Writes these rows of before(x) in the form that the matrix reads.
  void Stage(const float* x, Interval rows, std::byte* staged, float* scales,
             Context& context) const;

  std::shared_ptr<const PackedMatrix> matrix_;
  std::vector<float> bias_;  // Padded.
  Activation before_;
};

}  // namespace kiln::dense
