#include "core/ops/array/elementwise.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "core/ops/parallel.h"
#include "core/ops/simd/as_fp32.h"

namespace kiln::array {
namespace {

// The elements of BF16 or FP16 that are widened at a time.
constexpr int64_t kWidenedBlock = 2048;

}  // namespace

absl::StatusOr<Outline> InferElementwise(const v1::Op& /*op*/, const NamedSpecs& tensors,
                                         const OpLimits& /*limits*/) {
  const TensorSpec& x = tensors.at("x");
  ABSL_RETURN_IF_ERROR(CheckFloat(x));
  return Outline{
      .outputs = {{"y", x}},
      .in_place = "x",
      .scratch_bytes_per_thread = x.dtype == DType::kFp32 ? 0 : 2 * kWidenedBlock * sizeof(float),
  };
}

void FillElementwise(MapFloats map, const v1::Op& op, const Tensor& x, Tensor& y,
                     Context& context) {
  const int threads = ThreadsFor(y.elements(), context.threads, kElementsPerThread);
  ParallelFor(threads, y.elements(), [&](int64_t begin, int64_t end) {
    const int64_t block = x.dtype() == DType::kFp32 ? end - begin : kWidenedBlock;
    Fp32Reader reader(x, block, context.buffers);
    Fp32Writer writer(y, block, context.buffers);
    for (int64_t start = begin; start < end; start += block) {
      const int64_t count = std::min(block, end - start);
      writer.Write(start, count,
                   [&](float* out) { map(op, reader.Read(start, count), out, count); });
    }
  });
}

}  // namespace kiln::array
