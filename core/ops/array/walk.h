// Visits the elements of two tensors together, however each is strided.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "core/tensor/tensor.h"

namespace kiln::array {

// The strides of a dense tensor, in elements.
Shape StridesOf(const Shape& shape);

// An axis, with its strides in the tensors a and b.
struct Axis {
  int64_t size;
  int64_t a;
  int64_t b;
};
// Outermost first. No size is 0.
using Axes = absl::InlinedVector<Axis, 6>;

// The walk over `shape`, with these strides in the source and in the target.
Axes AxesOf(const Shape& shape, const Shape& from, const Shape& to);

// The shape to which both broadcast, as in NumPy, if there is one. Sizes may be unknown.
std::optional<Shape> Broadcast(const Shape& a, const Shape& b);

// The walk over `y`, with a stride of 0 where an operand repeats.
Axes BroadcastAxes(const Shape& a, const Shape& b, const Shape& y);

// The same walk over as few axes as it can have, and at least one.
Axes Simplified(const Axes& axes);

// `count` elements along the last axis. The first is number `index` of the walk, and lies at the
// offsets `a` and `b`.
struct Stretch {
  int64_t index;
  int64_t a;
  int64_t b;
  int64_t count;
};

// Covers the walk once. A step of it stands for `weight` elements.
void ForEachStretch(const Axes& axes, int64_t weight, int threads,
                    absl::FunctionRef<void(const Stretch&)> visit);

// Copies each element from its place in a, at `from`, to its place in b, at `to`. The two do not
// overlap, unless every element is where it belongs already.
void Copy(const Axes& axes, DType dtype, const std::byte* from, std::byte* to, int threads);

// Fills `to` with `from`, which has its type and broadcasts to its shape.
void CopyBroadcast(const Tensor& from, Tensor& to, int threads);

// Calls `visit` with a zero of the unsigned type that is as wide as `dtype`.
template <typename Visit>
void WithElementBits(DType dtype, Visit visit) {
  switch (ElementSize(dtype)) {
    case 1:
      return visit(uint8_t{});
    case 2:
      return visit(uint16_t{});
    case 4:
      return visit(uint32_t{});
    default:
      return visit(uint64_t{});
  }
}

}  // namespace kiln::array
