// A tensor of FP32, BF16 or FP16, seen as FP32 a part at a time. Not thread-safe.
//
// Offsets and counts are in elements, and a part has at most `capacity` of them.

#pragma once

#include <cstddef>
#include <cstdint>

#include "core/ops/simd/convert.h"
#include "core/tensor/buffer_pool.h"

namespace kiln::norm {

inline float* Floats(const Buffer& buffer) { return reinterpret_cast<float*>(buffer.get()); }

class Source {
 public:
  Source(const Tensor& tensor, int64_t capacity, BufferPool& buffers)
      : dtype_(tensor.dtype()), data_(tensor.buffer().get()) {
    if (dtype_ != DType::kFp32) part_ = buffers.Allocate(capacity * sizeof(float));
  }

  // Good until the next call.
  const float* Read(int64_t offset, int64_t count) {
    if (part_ == nullptr) return reinterpret_cast<const float*>(data_) + offset;
    ToFp32(dtype_, data_ + offset * ElementSize(dtype_), Floats(part_), count);
    return Floats(part_);
  }

 private:
  const DType dtype_;
  const std::byte* const data_;
  Buffer part_;
};

class Sink {
 public:
  Sink(Tensor& tensor, int64_t capacity, BufferPool& buffers)
      : dtype_(tensor.dtype()), data_(tensor.buffer().get()) {
    if (dtype_ != DType::kFp32) part_ = buffers.Allocate(capacity * sizeof(float));
  }

  // Stores the `count` elements that `fill(float*)` writes.
  template <typename Fill>
  void Write(int64_t offset, int64_t count, Fill fill) {
    fill(part_ == nullptr ? reinterpret_cast<float*>(data_) + offset : Floats(part_));
    if (part_ == nullptr) return;
    FromFp32(dtype_, Floats(part_), data_ + offset * ElementSize(dtype_), count);
  }

 private:
  const DType dtype_;
  std::byte* const data_;
  Buffer part_;
};

}  // namespace kiln::norm
