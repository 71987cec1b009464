// What the definitions of the array ops share.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "core/ops/op.h"
#include "kiln/v1/op.pb.h"

namespace kiln::array {

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

inline Ports OnlyX(const v1::Op& /*op*/) { return {{"x"}}; }

// That x is FP32, BF16 or FP16.
absl::Status CheckFloat(const TensorSpec& x);

// The axis of x that the attribute `name` means by `dim`, which counts from the end if negative.
absl::StatusOr<int> FindAxis(std::string_view name, int64_t dim, const TensorSpec& x);

// The same, for a `dim` that has been accepted.
inline int AxisAt(int64_t dim, size_t rank) {
  return static_cast<int>(dim < 0 ? dim + static_cast<int64_t>(rank) : dim);
}

// 0 if any size is, and otherwise unknown if any is. The sizes are those of one tensor.
int64_t Product(std::span<const int64_t> sizes);

// Fills `y`, which is not empty.
using Fill = void (*)(const v1::Op& op, const NamedTensors& inputs, Tensor& y, Context& context);

std::unique_ptr<Kernel> KernelOf(const v1::Op& op, Fill fill);

// `prepare` for an op without weights.
template <Fill kFill>
absl::StatusOr<std::unique_ptr<Kernel>> Prepare(const v1::Op& op, const NamedTensors& /*weights*/,
                                                Context& /*context*/) {
  return KernelOf(op, kFill);
}

}  // namespace kiln::array
