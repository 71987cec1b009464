#include "core/ops/simd/as_fp32.h"

#include <algorithm>
#include <cstdint>

#include "core/ops/array/walk.h"
#include "core/ops/simd/convert.h"

namespace kiln::array {
namespace {

template <typename Wide>
void WidenIntegers(const Tensor& from, int64_t begin, int64_t end, Wide* to) {
  const auto copy = [&](const auto values) {
    std::copy(values.data() + begin, values.data() + end, to + begin);
  };
  switch (from.dtype()) {
    case DType::kInt8:
      return copy(from.values<int8_t>());
    case DType::kInt16:
      return copy(from.values<int16_t>());
    case DType::kInt32:
      return copy(from.values<int32_t>());
    case DType::kInt64:
      return copy(from.values<int64_t>());
    case DType::kUint16:
      return copy(from.values<uint16_t>());
    case DType::kUint32:
      return copy(from.values<uint32_t>());
    case DType::kUint64:
      return copy(from.values<uint64_t>());
    default:
      return copy(from.values<uint8_t>());
  }
}

}  // namespace

Tensor Widened(const Tensor& tensor, DType wide, Context& context) {
  const DType dtype = tensor.dtype();
  if (dtype == wide) return tensor;
  Tensor copy = context.buffers.Allocate({wide, tensor.shape()});
  Divide(context.threads, tensor.elements(), 1, [&](int64_t begin, int64_t end) {
    if (wide == DType::kInt64) {
      WidenIntegers(tensor, begin, end, copy.mutable_values<int64_t>().data());
    } else if (!IsFloat(dtype)) {
      WidenIntegers(tensor, begin, end, copy.mutable_values<float>().data());
    } else {
      ToFp32(dtype, &tensor.bytes()[begin * ElementSize(dtype)],
             &copy.mutable_values<float>()[begin], end - begin);
    }
  });
  return copy;
}

void WriteFloats(Tensor& y, Context& context, absl::FunctionRef<void(float*)> fill) {
  if (y.dtype() == DType::kFp32) return fill(y.mutable_values<float>().data());
  Tensor wide = context.buffers.Allocate({DType::kFp32, y.shape()});
  fill(wide.mutable_values<float>().data());
  Divide(context.threads, y.elements(), 1, [&](int64_t begin, int64_t end) {
    FromFp32(y.dtype(), &wide.values<float>()[begin],
             &y.mutable_bytes()[begin * ElementSize(y.dtype())], end - begin);
  });
}

size_t WideningBytes(const TensorSpec& spec, DType wide) {
  if (spec.dtype == wide) return 0;
  // A size that is unknown or overflows is never allocated.
  return spec.CheckedBytes().value_or(0) / ElementSize(spec.dtype) * ElementSize(wide);
}

}  // namespace kiln::array
