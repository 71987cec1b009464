#include "core/ops/norm/row_primitive.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <utility>

#include "core/ops/dnnl/primitive_cache.h"

namespace kiln::norm {
namespace {

// What a primitive keeps resident, measured over thousands of lengths with the cache evicting.
size_t PrimitiveBytes(int64_t length) { return (56 << 10) + 12 * length; }

// Epsilon comes inside the variances, so that one primitive serves every epsilon.
Primitive Compile(int64_t rows, int64_t length, unsigned flags) {
  const dnnl::memory::desc data({rows, length}, DnnlType(DType::kFp32), {length, 1});
  return {dnnl::layer_normalization_forward::primitive_desc(
              CpuEngine(), dnnl::prop_kind::forward_inference, data, data, /*epsilon=*/0,
              static_cast<dnnl::normalization_flags>(flags), SharedAttributes()),
          PrimitiveBytes(length)};
}

// Whether a row's statistics can be rounded to FP32: its mean is within 8 divisors of 0, and the
// divisor's square is far from both ends of the type's range. A NaN is not ordinary.
bool IsOrdinary(float mean, float squared_divisor) {
  return mean * mean <= 64 * squared_divisor && squared_divisor > 1e-30F && squared_divisor < 1e30F;
}

// Good until this thread's next call. A thread keeps its last one, since wrapping six arguments for
// oneDNN takes longer than normalizing a dozen rows.
Execution& ExecutionFor(const Args& args, int64_t rows, int64_t length) {
  thread_local struct {
    std::shared_ptr<const Primitive> primitive;
    std::optional<Execution> execution;
  } last;
  const unsigned flags = dnnl_use_global_stats | (args.gamma != nullptr ? dnnl_use_scale : 0) |
                         (args.beta != nullptr ? dnnl_use_shift : 0);
  auto primitive = args.context.primitives.Get({"layer_norm", {rows, length, flags}},
                                               [&] { return Compile(rows, length, flags); });
  if (primitive != last.primitive || !last.execution.has_value()) {
    last.execution.emplace(*primitive, args.context.buffers);
    last.primitive = std::move(primitive);
  }
  return *last.execution;
}

}  // namespace

RowPrimitive::RowPrimitive(const Args& args, int64_t block)
    : args_(args),
      length_(args.x.shape().back()),
      means_(block),
      variances_(block),
      execution_(ExecutionFor(args, block, length_)) {
  execution_.Bind(DNNL_ARG_MEAN, means_.data()).Bind(DNNL_ARG_VARIANCE, variances_.data());
  if (args.gamma != nullptr) execution_.Bind(DNNL_ARG_SCALE, args.gamma);
  if (args.beta != nullptr) execution_.Bind(DNNL_ARG_SHIFT, args.beta);
}

void RowPrimitive::Run(std::span<const Statistics> rows, const float* x, float* y) {
  for (size_t i = 0; i < rows.size(); ++i) {
    means_[i] = static_cast<float>(rows[i].mean);
    variances_[i] = static_cast<float>(args_.norm.SquaredDivisor(rows[i].variance));
    if (IsOrdinary(means_[i], variances_[i])) continue;
    // Normalized here, in place, the row leaves the primitive only gamma and beta to apply.
    if (x != y) std::copy_n(std::exchange(x, y), rows.size() * length_, y);
    float* row = y + i * length_;
    Apply(args_.norm.Normalizer(rows[i]), nullptr, nullptr, row, row, length_);
    means_[i] = 0;
    variances_[i] = 1;
  }
  if (rows.size() == means_.size()) {
    return execution_.Bind(DNNL_ARG_SRC, x).Bind(DNNL_ARG_DST, y).Run();
  }
  // Smaller primitives for what is left would take longer to start than to run. This rounds as
  // oneDNN does, so that a row's result does not depend on its place in the batch.
  for (size_t i = 0; i < rows.size(); ++i) {
    Apply({.center = means_[i], .scale = 1 / std::sqrt(variances_[i])}, args_.gamma, args_.beta,
          x + i * length_, y + i * length_, length_);
  }
}

}  // namespace kiln::norm
