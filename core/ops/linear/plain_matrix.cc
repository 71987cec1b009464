#include "core/ops/linear/plain_matrix.h"

#include <algorithm>
#include <cmath>

#include "core/errors/invalid.h"
#include "core/ops/dense/kernels.h"
#include "core/ops/linear/rotation.h"
#include "core/ops/simd/as_fp32.h"
#include "core/ops/simd/transpose.h"

namespace kiln::dense {

PlainMatrix::PlainMatrix(const Tensor& weight, bool transposed)
    : wide_(WeightAsFp32(weight)), transposed_(transposed) {}

void PlainMatrix::Read(Interval inputs, Interval outputs, float* to, int64_t pitch) const {
  const float* values = wide_.values<float>().data();
  const int64_t length = wide_.shape()[1];
  if (transposed_) {
    return Transpose(values + outputs.begin * length + inputs.begin, length, outputs.size(),
                     inputs.size(), to, pitch);
  }
  for (int64_t input = inputs.begin; input < inputs.end; ++input, to += pitch) {
    std::copy_n(values + input * length + outputs.begin, outputs.size(), to);
  }
}

absl::Status PlainMatrix::ReadRotated(int64_t output, float* to) const {
  const int64_t count = inputs();
  const int64_t step = transposed_ ? 1 : outputs();
  const float* from = wide_.values<float>().data() + output * (transposed_ ? count : 1);
  for (int64_t input = 0; input < count; ++input) {
    const float value = to[input] = from[input * step];
    if (!std::isfinite(value)) return Invalid("weight has ", value, ", which INT8 cannot hold");
  }
  Rotate(to, to, count);
  return AllFinite(to, count) ? absl::OkStatus() : Invalid("weight is too large for INT8");
}

}  // namespace kiln::dense
