// Makes v1::Tensor messages from the caller's memory, and reads them into it.
//
// A message's data is an absl::Cord, so copies of a message share their bytes.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kiln/v1/tensor.pb.h"

namespace kiln {

// The element type of a tensor of Ts. Specialize it for your own FP16 or BF16 type.
template <typename T>
inline constexpr v1::DataType kDataTypeOf = [] {
  if constexpr (std::is_same_v<T, bool>) {
    return v1::BOOL;
  } else if constexpr (std::is_same_v<T, float>) {
    return v1::FP32;
  } else if constexpr (std::is_same_v<T, double>) {
    return v1::FP64;
  } else {
    static_assert(std::is_integral_v<T> && sizeof(T) <= 8, "no kiln.v1.DataType has this type");
    constexpr bool kSigned = std::is_signed_v<T>;
    if (sizeof(T) == 1) return kSigned ? v1::INT8 : v1::UINT8;
    if (sizeof(T) == 2) return kSigned ? v1::INT16 : v1::UINT16;
    if (sizeof(T) == 4) return kSigned ? v1::INT32 : v1::UINT32;
    return kSigned ? v1::INT64 : v1::UINT64;
  }
}();

// A tensor over `bytes`, which are not copied and must not change while it is in use.
//
// `owner` is released once nothing refers to the bytes. That can be after a failed call has
// returned, since gRPC may still be sending them: pass null only for memory that is never freed.
v1::Tensor ViewTensor(std::string name, v1::DataType dtype, const std::vector<int64_t>& shape,
                      std::span<const std::byte> bytes, std::shared_ptr<const void> owner);

// The same for any contiguous range of numbers.
template <std::ranges::contiguous_range Range>
v1::Tensor ViewTensor(std::string name, const std::vector<int64_t>& shape, const Range& values,
                      std::shared_ptr<const void> owner) {
  return ViewTensor(std::move(name), kDataTypeOf<std::ranges::range_value_t<Range>>, shape,
                    std::as_bytes(std::span(values)), std::move(owner));
}

// A tensor that owns `values`. A vector that is moved in is not copied.
template <typename T>
v1::Tensor MakeTensor(std::string name, const std::vector<int64_t>& shape, std::vector<T> values) {
  const auto owner = std::make_shared<const std::vector<T>>(std::move(values));
  return ViewTensor(std::move(name), shape, *owner, owner);
}

// A tensor of rank 0.
template <typename T>
v1::Tensor MakeScalar(std::string name, T value) {
  const auto owner = std::make_shared<const T>(value);
  return ViewTensor(std::move(name), {}, std::span(owner.get(), 1), owner);
}

// Copies the data into `target`. INVALID_ARGUMENT unless the type and the size are the tensor's.
absl::Status ReadTensor(const v1::Tensor& tensor, v1::DataType dtype, std::span<std::byte> target);

// The same for any contiguous range of numbers.
template <std::ranges::contiguous_range Range>
absl::Status ReadTensor(const v1::Tensor& tensor, Range&& target) {
  return ReadTensor(tensor, kDataTypeOf<std::ranges::range_value_t<Range>>,
                    std::as_writable_bytes(std::span(target)));
}

// A copy of the elements, which must be Ts.
template <typename T>
absl::StatusOr<std::vector<T>> ToVector(const v1::Tensor& tensor) {
  std::vector<T> values(tensor.data().size() / sizeof(T));
  if (absl::Status status = ReadTensor(tensor, values); !status.ok()) return status;
  return values;
}

}  // namespace kiln
