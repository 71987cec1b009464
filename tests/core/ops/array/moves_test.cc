// The ops that move elements or change a shape, against plain indexing.

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/core/ops/array/reference.h"

namespace kiln::test {
namespace {

// One of each size.
constexpr DType kMovedTypes[] = {DType::kUint8, DType::kInt16, DType::kInt32, DType::kInt64};

// As INT32, these have the bits of subnormal floats and of NaNs.
Tensor Numbered(DType dtype, const Shape& shape) {
  return MakeTensor(dtype, shape, Tabulate(shape, [&](const Shape& index) {
                      const int64_t offset = OffsetAt(index, shape);
                      return offset % 2 == 0 ? offset : 0x7F800000 + offset;
                    }));
}

TEST(MoveTest, PermuteTakesEveryOrderOfAxes) {
  for (const DType dtype : kMovedTypes) {
    for (const Shape& shape : {Shape{2, 17, 35}, Shape{3, 1, 70}, Shape{0, 2, 3}}) {
      const Tensor x = Numbered(dtype, shape);
      const std::vector<double> values = Doubles(x);
      Shape axes = {0, 1, 2};
      do {
        const Shape moved = {shape[axes[0]], shape[axes[1]], shape[axes[2]]};
        const auto expected = Tabulate(moved, [&](const Shape& index) {
          Shape from(3);
          for (int i = 0; i < 3; ++i) from[axes[i]] = index[i];
          return values[OffsetAt(from, shape)];
        });
        ExpectOutput(absl::StrCat("permute { axes: ", FormatShape(axes), " }"), {{"x", x}},
                     {dtype, moved}, expected, 0);
      } while (std::next_permutation(axes.begin(), axes.end()));
    }
  }
}

TEST(MoveTest, TransposeSwapsTheLastTwoAxesOfManyTiles) {
  const Tensor x = Numbered(DType::kInt32, {261, 259});
  const std::vector<double> values = Doubles(x);
  const auto element = [&](const Shape& index) { return values[index[1] * 259 + index[0]]; };
  ExpectOutput("transpose {}", {{"x", x}}, {x.dtype(), {259, 261}}, Tabulate({259, 261}, element),
               0);
}

TEST(MoveTest, SliceAndCatWorkAlongAnyAxis) {
  const Shape shape = {5, 6, 7};
  for (const DType dtype : kMovedTypes) {
    const Tensor x = Numbered(dtype, shape);
    const std::vector<double> values = Doubles(x);
    for (int dim = 0; dim < 3; ++dim) {
      // Index i of y along `dim` is index `source(i)` of x.
      const auto check = [&](const std::string& op, const NamedTensors& inputs, int64_t size,
                             auto source) {
        Shape y = shape;
        y[dim] = size;
        const auto expected = Tabulate(y, [&](Shape index) {
          index[dim] = source(index[dim]);
          return values[OffsetAt(index, shape)];
        });
        ExpectOutput(absl::StrCat(op, " dim: ", dim, " }"), inputs, {dtype, y}, expected, 0);
      };
      const int64_t size = shape[dim];
      check("slice { start: 1 end: -1 step: 2", {{"x", x}}, (size - 1) / 2,
            [](int64_t i) { return 1 + 2 * i; });
      check("slice { start: -2 end: 99", {{"x", x}}, 2, [&](int64_t i) { return size - 2 + i; });
      check("cat {", {{"x", x}, {"x1", x}, {"x2", x}}, 3 * size,
            [&](int64_t i) { return i % size; });
    }
  }
}

TEST(MoveTest, ReshapesKeepTheElementsInOrder) {
  const Tensor x = Numbered(DType::kInt32, {2, 1, 3, 4});
  const auto check = [&](const std::string& op, const Shape& shape) {
    ExpectOutput(op, {{"x", x}}, {x.dtype(), shape}, Doubles(x), 0);
  };
  check("squeeze { dim: 1 }", {2, 3, 4});
  check("unsqueeze { dim: -1 }", {2, 1, 3, 4, 1});
  check("flatten {}", {2, 12});
  check("reshape { shape: [0, -1, 2] }", {2, 6, 2});
}

TEST(TransposeTest, MovesTwoToFourChannelsEitherWay) {
  for (const int64_t channels : {2, 3, 4}) {
    for (const int64_t length : {5, 16, 37, 2'051}) {
      for (const Shape& from : {Shape{2, channels, length}, Shape{2, length, channels}}) {
        const Tensor x = RandomTensor(DType::kFp32, from, 1);
        const Shape to = {2, from[2], from[1]};
        const auto element = [&](const Shape& at) -> double {
          return x.values<float>()[OffsetAt({at[0], at[2], at[1]}, from)];
        };
        ExpectOutput("transpose {}", {{"x", x}}, {DType::kFp32, to}, Tabulate(to, element), 0);
      }
    }
  }
}

}  // namespace
}  // namespace kiln::test
