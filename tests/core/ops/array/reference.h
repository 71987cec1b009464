// What the tests of the array ops share: indices, and running an op in each of its ways.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/support/ops.h"
#include "tests/support/status.h"

namespace kiln::test {

inline constexpr DType kFloatTypes[] = {DType::kFp32, DType::kBf16, DType::kFp16};

// As a share of the largest result. A half float is rounded once, to 8 or 11 bits.
inline double ToleranceOf(DType dtype) {
  return dtype == DType::kBf16 ? 0x1p-8 : dtype == DType::kFp16 ? 0x1p-10 : 2e-6;
}

// The index of element `offset` of a dense tensor.
inline Shape IndexAt(int64_t offset, const Shape& shape) {
  Shape index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; offset /= shape[axis])
    index[axis] = offset % shape[axis];
  return index;
}

// The reverse, but broadcasting: `index` may be longer, and an axis of size 1 repeats.
inline int64_t OffsetAt(const Shape& index, const Shape& shape) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    offset = offset * shape[axis] + index[index.size() - shape.size() + axis] % shape[axis];
  }
  return offset;
}

// `element(index)` for each index of `shape`, in order.
template <typename Element>
std::vector<double> Tabulate(const Shape& shape, Element element) {
  std::vector<double> values(TensorSpec{DType::kFp32, shape}.elements());
  for (size_t i = 0; i < values.size(); ++i) values[i] = element(IndexAt(i, shape));
  return values;
}

// Runs the op on one thread, and then on three and in place.
inline void ExpectOutput(const std::string& op, const NamedTensors& inputs, const TensorSpec& spec,
                         const std::vector<double>& expected, double tolerance) {
  OpRunner runner;
  for (const int threads : {1, 3}) {
    runner.threads = threads;
    runner.in_place = threads > 1;
    const Tensor y = Must(runner.Run(op, inputs)).at("y");
    const std::string where = absl::StrCat(op, " of ", inputs.at("x").spec(), " on ", threads);
    EXPECT_TRUE(y.spec() == spec) << where << " gives " << absl::StrCat(y.spec());
    EXPECT_TRUE(IsClose(y, expected, tolerance)) << where;
  }
}

}  // namespace kiln::test
