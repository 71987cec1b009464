// Kernels compute in FP32. These show them a tensor of another type as FP32, whole or a part at a
// time.

#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "core/ops/op.h"
#include "core/ops/simd/convert.h"

namespace kiln {

// Copies the elements of `from` to `to`, which has as many. Either `to` is FP32 and `from` is not
// FP64; or `to` is BF16 or FP16 and `from` is FP32; or `to` is INT64 and `from` is no float.
void Recast(const Tensor& from, Tensor& to, int threads);

// `tensor` itself if it has the type `wide`, or else a copy that has. It is not FP64, and is no
// float if `wide` is INT64.
Tensor Widened(const Tensor& tensor, DType wide, Context& context);

// Fills `y`, which is FP32, BF16 or FP16, with what `fill` writes.
void WriteFloats(Tensor& y, Context& context, absl::FunctionRef<void(float*)> fill);

// What either of them allocates for such a tensor.
size_t WideningBytes(const TensorSpec& spec, DType wide = DType::kFp32);

// A weight of any float type as aligned FP32. Shares its data if it is that already.
Tensor WeightAsFp32(const Tensor& weight);

// Reads a tensor of FP32, BF16 or FP16 a part at a time. Offsets and counts are in elements, and a
// part has at most `capacity` of them. Not thread-safe.
class Fp32Reader {
 public:
  Fp32Reader(const Tensor& tensor, int64_t capacity, BufferPool& buffers)
      : dtype_(tensor.dtype()), data_(tensor.buffer().get()) {
    if (dtype_ != DType::kFp32) part_ = buffers.Allocate(capacity * sizeof(float));
  }

  // Good until the next call.
  const float* Read(int64_t offset, int64_t count) {
    if (part_ == nullptr) return reinterpret_cast<const float*>(data_) + offset;
    ToFp32(dtype_, data_ + offset * ElementSize(dtype_), reinterpret_cast<float*>(part_.get()),
           count);
    return reinterpret_cast<float*>(part_.get());
  }

 private:
  const DType dtype_;
  const std::byte* const data_;
  Buffer part_;
};

// The same for writing.
class Fp32Writer {
 public:
  Fp32Writer(Tensor& tensor, int64_t capacity, BufferPool& buffers)
      : dtype_(tensor.dtype()), data_(tensor.buffer().get()) {
    if (dtype_ != DType::kFp32) part_ = buffers.Allocate(capacity * sizeof(float));
  }

  // Stores the `count` elements that `fill(float*)` writes.
  template <typename Fill>
  void Write(int64_t offset, int64_t count, Fill fill) {
    auto* part = reinterpret_cast<float*>(part_.get());
    fill(part == nullptr ? reinterpret_cast<float*>(data_) + offset : part);
    if (part == nullptr) return;
    FromFp32(dtype_, part, data_ + offset * ElementSize(dtype_), count);
  }

 private:
  const DType dtype_;
  std::byte* const data_;
  Buffer part_;
};

}  // namespace kiln
