// What is known of a tensor without its data: its element type and shape.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "core/tensor/dtype.h"

namespace kiln {

using Shape = absl::InlinedVector<int64_t, 4>;

// A size that is not known until a request arrives. It appears while a manifest is checked, never
// in a Tensor.
inline constexpr int64_t kUnknownSize = -1;

// Whether two sizes are equal, or may turn out to be.
inline bool SizesMatch(int64_t a, int64_t b) {
  return a == b || a == kUnknownSize || b == kUnknownSize;
}

// "[8, 768]".
std::string FormatShape(std::span<const int64_t> shape);

// The index of the `element`th element of a row-major tensor.
Shape IndexOf(int64_t element, const Shape& shape);

struct TensorSpec {
  DType dtype = DType::kFp32;
  Shape shape;

  // The size of the data, or INVALID_ARGUMENT if a size is negative or the sizes overflow. Once
  // this has succeeded, no product of any of the sizes overflows, even if another size is 0.
  absl::StatusOr<size_t> CheckedBytes() const;

  // These two are for a spec that CheckedBytes() accepts.
  int64_t elements() const;
  size_t bytes() const { return elements() * ElementSize(dtype); }

  int rank() const { return static_cast<int>(shape.size()); }

  friend bool operator==(const TensorSpec&, const TensorSpec&) = default;

  template <typename H>
  friend H AbslHashValue(H state, const TensorSpec& spec) {
    return H::combine(std::move(state), spec.dtype, spec.shape);
  }

  // "FP32 [8, 768]".
  template <typename Sink>
  friend void AbslStringify(Sink& sink, const TensorSpec& spec) {
    sink.Append(Name(spec.dtype));
    sink.Append(" ");
    sink.Append(FormatShape(spec.shape));
  }
};

}  // namespace kiln
