// An element type, a shape, and dense row-major bytes.

#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "core/tensor/spec.h"

namespace kiln {

// Shared ownership of bytes. shared_ptr's aliasing constructor makes a Buffer for a slice of
// another.
using Buffer = std::shared_ptr<std::byte>;

// `bytes` uninitialized bytes that start on a cache line.
Buffer AllocateBuffer(size_t bytes);

// Copies share their data. Only a tensor's creator writes to it, and only before sharing it.
class Tensor {
 public:
  // An empty FP32 vector.
  Tensor() : spec_{DType::kFp32, {0}} {}

  // `spec` must have passed CheckedBytes(), and `data` must hold that many bytes.
  Tensor(TensorSpec spec, Buffer data) : spec_(std::move(spec)), data_(std::move(data)) {}

  // Uninitialized, in memory of its own.
  static Tensor Allocate(TensorSpec spec) {
    Buffer data = AllocateBuffer(spec.bytes());
    return {std::move(spec), std::move(data)};
  }

  // A copy of the `spec.bytes()` bytes at `source`.
  static Tensor CopyOf(TensorSpec spec, const void* source) {
    Tensor tensor = Allocate(std::move(spec));
    std::copy_n(static_cast<const std::byte*>(source), tensor.spec_.bytes(), tensor.data_.get());
    return tensor;
  }

  const TensorSpec& spec() const { return spec_; }
  DType dtype() const { return spec_.dtype; }
  const Shape& shape() const { return spec_.shape; }
  int64_t elements() const { return spec_.elements(); }
  const Buffer& buffer() const { return data_; }

  std::span<const std::byte> bytes() const { return {data_.get(), spec_.bytes()}; }
  std::span<std::byte> mutable_bytes() { return {data_.get(), spec_.bytes()}; }

  // The elements, which must be Ts. A record's tensors lie wherever its file put them, so they may
  // be misaligned for T: take them through Convert() first.
  template <typename T>
  std::span<const T> values() const {
    return {reinterpret_cast<const T*>(data_.get()), static_cast<size_t>(elements())};
  }
  template <typename T>
  std::span<T> mutable_values() {
    return {reinterpret_cast<T*>(data_.get()), static_cast<size_t>(elements())};
  }

 private:
  TensorSpec spec_;
  Buffer data_;
};

}  // namespace kiln
