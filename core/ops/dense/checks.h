// What the dense ops check and count while they infer. Any size may be kUnknownSize.

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "absl/status/status.h"
#include "core/errors/invalid.h"
#include "core/tensor/named.h"

namespace kiln::dense {

// The product, to which an unknown factor is 0. It saturates, far above any memory and far below
// where a sum of a few would overflow.
inline int64_t BoundedProduct(std::initializer_list<int64_t> factors) {
  double product = 1;
  for (const int64_t factor : factors) product *= std::max<int64_t>(factor, 0);
  return static_cast<int64_t>(std::min(product, 0x1p53));
}

// `size` times `factor`, or unknown.
inline int64_t Times(int64_t size, int64_t factor) {
  return size == kUnknownSize ? kUnknownSize : BoundedProduct({size, factor});
}

// The product of all but the last `axes` sizes, bounded likewise.
inline int64_t LeadingElements(const TensorSpec& spec, int axes = 0) {
  int64_t count = 1;
  for (int axis = 0; axis < spec.rank() - axes; ++axis) {
    count = BoundedProduct({count, spec.shape[axis]});
  }
  return count;
}

// Checks a tensor that is computed on. `axes` describes the shape that `has_rank` stands for.
inline absl::Status CheckData(std::string_view name, const TensorSpec& spec, bool has_rank,
                              std::string_view axes) {
  if (IsFloat(spec.dtype) && spec.dtype != DType::kFp64 && has_rank) return absl::OkStatus();
  return Invalid(name, " must be FP32, BF16 or FP16 ", axes, ", but is ", spec);
}

// These two accept `tensors` without a `name`.
inline absl::Status CheckLike(const NamedSpecs& tensors, std::string_view name,
                              const TensorSpec& wanted) {
  const TensorSpec* spec = tensors.Find(name);
  if (spec == nullptr ||
      (spec->dtype == wanted.dtype && std::ranges::equal(spec->shape, wanted.shape, SizesMatch))) {
    return absl::OkStatus();
  }
  return Invalid(name, " must be ", wanted, ", but is ", *spec);
}

inline absl::Status CheckWeight(const NamedSpecs& tensors, std::string_view name,
                                const Shape& shape) {
  const TensorSpec* spec = tensors.Find(name);
  if (spec == nullptr ||
      (IsFloat(spec->dtype) && std::ranges::equal(spec->shape, shape, SizesMatch))) {
    return absl::OkStatus();
  }
  return Invalid(name, " must be floats ", FormatShape(shape), ", but is ", *spec);
}

}  // namespace kiln::dense
