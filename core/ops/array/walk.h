// Visits the elements of two tensors together, however each is strided.

#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "core/tensor/spec.h"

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

}  // namespace kiln::array
