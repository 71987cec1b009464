#include "core/ops/simd/as_fp32.h"

#include <algorithm>
#include <cstdint>
#include <stdexcept>

#include "core/ops/parallel.h"
#include "core/ops/simd/convert.h"
#include "core/tensor/convert.h"

namespace kiln {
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
    case DType::kUint8:
    case DType::kBool:
      return copy(from.values<uint8_t>());
    case DType::kFp32:
    case DType::kFp16:
    case DType::kBf16:
    case DType::kFp64:
      break;
  }
  throw std::logic_error("a tensor of floats is read as integers");
}

}  // namespace

void Recast(const Tensor& from, Tensor& to, int threads) {
  const int64_t count = from.elements();
  ParallelFor(ThreadsFor(count, threads, kElementsPerThread), count,
              [&](int64_t begin, int64_t end) {
                if (to.dtype() == DType::kInt64) {
                  WidenIntegers(from, begin, end, to.mutable_values<int64_t>().data());
                } else if (!IsFloat(from.dtype())) {
                  WidenIntegers(from, begin, end, to.mutable_values<float>().data());
                } else if (to.dtype() == DType::kFp32) {
                  ToFp32(from.dtype(), &from.bytes()[begin * ElementSize(from.dtype())],
                         &to.mutable_values<float>()[begin], end - begin);
                } else {
                  FromFp32(to.dtype(), &from.values<float>()[begin],
                           &to.mutable_bytes()[begin * ElementSize(to.dtype())], end - begin);
                }
              });
}

Tensor Widened(const Tensor& tensor, DType wide, Context& context) {
  if (tensor.dtype() == wide) return tensor;
  Tensor copy = context.buffers.Allocate({wide, tensor.shape()});
  Recast(tensor, copy, context.threads);
  return copy;
}

void WriteFloats(Tensor& y, Context& context, absl::FunctionRef<void(float*)> fill) {
  if (y.dtype() == DType::kFp32) return fill(y.mutable_values<float>().data());
  Tensor wide = context.buffers.Allocate({DType::kFp32, y.shape()});
  fill(wide.mutable_values<float>().data());
  Recast(wide, y, context.threads);
}

Tensor WeightAsFp32(const Tensor& weight) {
  if (weight.dtype() != DType::kBf16 && weight.dtype() != DType::kFp16)
    return Convert(weight, DType::kFp32);
  Tensor wide = Tensor::Allocate({DType::kFp32, weight.shape()});
  // Converting to its own type aligns it.
  Recast(Convert(weight, weight.dtype()), wide, /*threads=*/1);
  return wide;
}

size_t WideningBytes(const TensorSpec& spec, DType wide) {
  if (spec.dtype == wide) return 0;
  // A size that is unknown or overflows is never allocated.
  return spec.CheckedBytes().value_or(0) / ElementSize(spec.dtype) * ElementSize(wide);
}

}  // namespace kiln
