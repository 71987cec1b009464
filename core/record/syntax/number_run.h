// A growing list of numbers, kept in the narrowest element type that holds them all.

#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <memory>
#include <new>
#include <utility>

#include "core/tensor/convert.h"
#include "core/tensor/tensor.h"

namespace kiln {

// Not thread-safe. The type is BOOL, UINT8, UINT16, INT64, FP32 or FP64; whole numbers mixed with
// floats are FP64, and true among numbers is 1.
class NumberRun {
 public:
  bool empty() const { return size_ == 0; }
  size_t bytes() const { return size_; }

  void Append(bool value) { Append(DType::kBool, value); }
  void Append(int64_t value) { Append(DType::kInt64, value); }
  void Append(float value) { Append(DType::kFp32, value); }
  void Append(double value) { Append(DType::kFp64, value); }
  void Append(uint64_t value) {
    if (value <= std::numeric_limits<uint8_t>::max()) return Append(DType::kUint8, value);
    if (value <= std::numeric_limits<uint16_t>::max()) return Append(DType::kUint16, value);
    Append(value <= std::numeric_limits<int64_t>::max() ? DType::kInt64 : DType::kFp64, value);
  }

  // The numbers, at least one, as a vector. The run is then empty again.
  Tensor Take() {
    const auto count = static_cast<int64_t>(size_ / ElementSize(dtype_));
    Reallocate(size_);
    size_ = capacity_ = 0;
    return {{dtype_, {count}}, Buffer(std::move(data_))};
  }

 private:
  struct Free {
    void operator()(std::byte* data) const { std::free(data); }
  };

  // realloc moves a large block by remapping its pages, so a tensor is never in memory twice.
  void Reallocate(size_t capacity) {
    std::byte* const old = data_.release();
    auto* const moved = static_cast<std::byte*>(std::realloc(old, capacity));
    data_.reset(moved == nullptr ? old : moved);
    if (moved == nullptr) throw std::bad_alloc();
    capacity_ = capacity;
  }

  template <typename T>
  void Append(DType needed, T value) {
    if (empty()) dtype_ = needed;
    if (needed != dtype_) Widen(needed);
    Put(value);
  }

  template <typename T>
  void Put(T value) {
    switch (dtype_) {
      case DType::kUint16:
        return Store(static_cast<uint16_t>(value));
      case DType::kInt64:
        return Store(static_cast<int64_t>(value));
      case DType::kFp32:
        return Store(static_cast<float>(value));
      case DType::kFp64:
        return Store(static_cast<double>(value));
      default:
        return Store(static_cast<uint8_t>(value));
    }
  }

  template <typename T>
  void Store(T value) {
    if (size_ + sizeof value > capacity_) Reallocate(size_ + size_ / 2 + 256);
    std::memcpy(data_.get() + size_, &value, sizeof value);
    size_ += sizeof value;
  }

  void Widen(DType needed) {
    if (IsFloat(needed) || IsFloat(dtype_)) {
      needed = DType::kFp64;
    } else if (dtype_ != DType::kBool && ElementSize(needed) <= ElementSize(dtype_)) {
      needed = dtype_;
    }
    if (needed == dtype_) return;
    const Tensor narrow = Take();
    dtype_ = needed;
    for (size_t at = 0; at < narrow.bytes().size(); at += ElementSize(narrow.dtype())) {
      Put(LoadElement(narrow.dtype(), &narrow.bytes()[at]));
    }
  }

  DType dtype_ = DType::kUint8;
  std::unique_ptr<std::byte, Free> data_;
  size_t capacity_ = 0;
  size_t size_ = 0;  // The bytes of data_ in use.
};

}  // namespace kiln
