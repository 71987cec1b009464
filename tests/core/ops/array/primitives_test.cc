// The loops of the math, indexing and spatial ops, at their edges and on two threads. Each is
// compared with its formula, written by index.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/support/ops.h"
#include "tests/support/status.h"

namespace kiln::test {
namespace {

// A tensor's elements by index, which is 0 outside it.
class Indexed {
 public:
  explicit Indexed(const Tensor& tensor) : shape_(tensor.shape()), values_(Doubles(tensor)) {}

  double operator()(const Shape& index) const {
    int64_t offset = 0;
    for (size_t axis = 0; axis < shape_.size(); ++axis) {
      if (index[axis] < 0 || index[axis] >= shape_[axis]) return 0;
      offset = offset * shape_[axis] + index[axis];
    }
    return values_[offset];
  }

 private:
  Shape shape_;
  std::vector<double> values_;
};

using Formula = std::function<double(const Shape&)>;

std::vector<double> Tabulate(const Shape& shape, const Formula& formula) {
  std::vector<double> values(TensorSpec{DType::kFp32, shape}.elements());
  for (size_t offset = 0; offset < values.size(); ++offset) {
    Shape index(shape.size());
    for (size_t axis = shape.size(), rest = offset; axis-- > 0; rest /= shape[axis]) {
      index[axis] = rest % shape[axis];
    }
    values[offset] = formula(index);
  }
  return values;
}

double SumOver(const Shape& shape, const Formula& formula) {
  double sum = 0;
  for (const double term : Tabulate(shape, formula)) sum += term;
  return sum;
}

class PrimitivesTest : public testing::Test {
 protected:
  PrimitivesTest() { runner.threads = 2; }

  Tensor Random(const Shape& shape) { return RandomTensor(DType::kFp32, shape, ++seed); }

  void Expect(const std::string& op, const NamedTensors& inputs, const Shape& shape,
              const Formula& formula) {
    SCOPED_TRACE(op);
    const std::vector<double> expected = Tabulate(shape, formula);
    for (const bool in_place : {false, true}) {
      runner.in_place = in_place;
      const Tensor y = Must(runner.Run(op, inputs))[0].value;
      ASSERT_EQ(y.shape(), shape);
      EXPECT_TRUE(IsClose(y, expected, 1e-5));
    }
  }

  OpRunner runner;
  uint32_t seed = 0;
};

TEST_F(PrimitivesTest, CopiesStayWithinTheirTensors) {
  const Tensor x = Random({5, 1, 67});
  const Indexed at(x);
  Expect("flip { axes: [0, 2] }", {{"x", x}}, x.shape(),
         [&](const Shape& i) { return at({4 - i[0], 0, 66 - i[2]}); });
  Expect("expand { shape: ['3', '5', '70', '-1'] }", {{"x", x}}, {3, 5, 70, 67},
         [&](const Shape& i) { return at({i[1], 0, i[3]}); });
  Expect("repeat { times: ['2', '3', '2'] }", {{"x", x}}, {10, 3, 134},
         [&](const Shape& i) { return at({i[0] % 5, 0, i[2] % 67}); });
  Expect("unfold { dim: 0 size: 3 step: 2 }", {{"x", x}}, {2, 1, 67, 3},
         [&](const Shape& i) { return at({2 * i[0] + i[3], 0, i[2]}); });
  const Tensor block = Random({2, 1, 3});
  Expect("slice_assign { starts: ['3', '0', '0'] steps: [1, 9, 33] }", {{"x", x}, {"other", block}},
         x.shape(), [&](const Shape& i) {
           return i[0] >= 3 && i[2] % 33 == 0 ? Indexed(block)({i[0] - 3, 0, i[2] / 33}) : at(i);
         });
}

TEST_F(PrimitivesTest, PaddingReachesTheCorners) {
  const Tensor x = Random({4, 9});
  const Indexed at(x);
  const auto mirrored = [](int64_t i, int64_t last) { return last - std::abs(last - std::abs(i)); };
  const std::string pad = "pad { padding: ['3', '3', '8', '1'] mode: ";
  Expect(pad + "CONSTANT }", {{"x", x}}, {10, 18},
         [&](const Shape& i) { return at({i[0] - 3, i[1] - 8}); });
  Expect(pad + "REFLECT }", {{"x", x}}, {10, 18},
         [&](const Shape& i) { return at({mirrored(i[0] - 3, 3), mirrored(i[1] - 8, 8)}); });
  Expect(pad + "EDGE }", {{"x", x}}, {10, 18}, [&](const Shape& i) {
    return at({std::clamp<int64_t>(i[0] - 3, 0, 3), std::clamp<int64_t>(i[1] - 8, 0, 8)});
  });
}

TEST_F(PrimitivesTest, IndicesReachBothEndsAndNoFurther) {
  const Tensor x = Random({2, 3});
  const Indexed at(x);
  const Tensor ends = MakeTensor(DType::kInt16, {2, 1}, {-3, 2});
  Expect("gather { dim: 1 negative_indices: true }", {{"x", x}, {"indices", ends}}, {2, 1},
         [&](const Shape& i) { return at({i[0], 2 * i[0]}); });
  Expect("select { dim: 1 negative_indices: true }", {{"x", x}, {"indices", ends}}, {2, 2, 1},
         [&](const Shape& i) { return at({i[0], 2 * i[1]}); });
  const NamedTensors updates = {
      {"x", x}, {"indices", ends}, {"other", MakeTensor(DType::kFp32, {2, 1}, {5, 5})}};
  Expect("scatter { dim: 1 negative_indices: true update: ADD }", updates, {2, 3},
         [&](const Shape& i) { return at(i) + (i[1] == 2 * i[0] ? 5 : 0); });
  EXPECT_THAT(runner.Run("scatter { dim: 1 }", updates), IsInvalid("indices is -3"));
}

TEST_F(PrimitivesTest, MatmulCoversPartialPanelsAndBroadcasts) {
  const Tensor x = Random({2, 1, 195, 3});
  const Tensor other = Random({2, 3, 67});
  const Indexed left(x);
  const Indexed right(other);
  Expect("matmul {}", {{"x", x}, {"other", other}}, {2, 2, 195, 67}, [&](const Shape& i) {
    return SumOver({3}, [&](const Shape& k) {
      return left({i[0], 0, i[2], k[0]}) * right({i[1], k[0], i[3]});
    });
  });
}

TEST_F(PrimitivesTest, FoldsSortsAndChoicesCrossTheirBands) {
  const Tensor x = Random({2, 3, 260});
  const Indexed at(x);
  const auto line = [&](const Shape& i) {
    return Tabulate({3}, [&](const Shape& k) { return at({i[0], k[0], i[2]}); });
  };
  Expect("cumsum { dim: 1 }", {{"x", x}}, x.shape(), [&](const Shape& i) {
    return SumOver({i[1] + 1}, [&](const Shape& k) { return at({i[0], k[0], i[2]}); });
  });
  Expect("argmin { dim: 1 }", {{"x", x}}, {2, 1, 260}, [&](const Shape& i) {
    const std::vector<double> values = line(i);
    return std::ranges::min_element(values) - values.begin();
  });
  Expect("topk { dim: 1 k: 2 }", {{"x", x}}, {2, 2, 260}, [&](const Shape& i) {
    std::vector<double> values = line(i);
    std::ranges::sort(values);
    return values[2 - i[1]];
  });
  const Tensor mask = MakeTensor(DType::kInt32, {3, 1}, {0, 256, 0});
  Expect("where { scalar: 7 }", {{"x", x}, {"mask", mask}}, x.shape(),
         [&](const Shape& i) { return i[1] == 1 ? 7 : at(i); });
  Expect("cast { dtype: INT8 }", {{"x", x}}, x.shape(),
         [&](const Shape& i) { return std::trunc(at(i)); });
  const Tensor alpha = Random({3});
  Expect("prelu {}", {{"x", x}, {"alpha", alpha}}, x.shape(),
         [&](const Shape& i) { return at(i) * (at(i) < 0 ? Indexed(alpha)({i[1]}) : 1); });
}

TEST_F(PrimitivesTest, ExtremeIntegersWrap) {
  const Tensor least = MakeTensor(DType::kInt64, {2}, {-0x1p63, -0x1p63});
  for (const char* op : {"neg {}", "abs {}", "int_div { scalar: -1 }", "mul { scalar: 3 }"}) {
    EXPECT_EQ(Doubles(Must(runner.Run(op, {{"x", least}}))[0].value)[0], -0x1p63) << op;
  }
  for (const char* op : {"remainder { scalar: -1 }", "sum_dim { dim: 0 }", "powf { scalar: 2 }",
                         "bitwise_left_shift { scalar: 1 }"}) {
    EXPECT_EQ(Doubles(Must(runner.Run(op, {{"x", least}}))[0].value)[0], 0) << op;
  }
}

TEST_F(PrimitivesTest, ConvolutionsSkipWhatLiesOutside) {
  const Tensor x = Random({2, 2, 3, 4, 5});
  const Tensor weight = Random({2, 1, 2, 3, 2});
  const Indexed at(x);
  const Indexed tap(weight);
  const NamedTensors tensors = {{"x", x}, {"weight", weight}};
  Expect(
      "conv3d { groups: 2 padding: 2 stride: 2 }", tensors, {2, 2, 3, 3, 4}, [&](const Shape& i) {
        return SumOver({2, 3, 2}, [&](const Shape& k) {
          return at({i[0], i[1], 2 * i[2] + k[0] - 2, 2 * i[3] + k[1] - 2, 2 * i[4] + k[2] - 2}) *
                 tap({i[1], 0, k[0], k[1], k[2]});
        });
      });
  Expect(
      "conv_transpose3d { groups: 2 padding: 1 dilation: 2 }", tensors, {2, 2, 3, 6, 5},
      [&](const Shape& i) {
        return SumOver({2, 3, 2}, [&](const Shape& k) {
          return at({i[0], i[1], i[2] + 1 - 2 * k[0], i[3] + 1 - 2 * k[1], i[4] + 1 - 2 * k[2]}) *
                 tap({i[1], 0, k[0], k[1], k[2]});
        });
      });
}

TEST_F(PrimitivesTest, EveryInterpolationKeepsAConstantEvenFromOneCell) {
  for (const char* mode : {"NEAREST", "NEAREST_EXACT", "LINEAR", "CUBIC", "LANCZOS"}) {
    for (const char* aligned : {"true", "false"}) {
      Expect(absl::StrCat("interpolate2d { output_size: ['7', '2'] mode: ", mode,
                          " align_corners: ", aligned, " }"),
             {{"x", MakeTensor(DType::kFp32, {1, 2, 1, 3}, {4, 4, 4, 5, 5, 5})}}, {1, 2, 7, 2},
             [](const Shape& i) { return 4.0 + i[1]; });
    }
  }
}

TEST_F(PrimitivesTest, RotaryEncodingTurnsEachPair) {
  const Tensor x = Random({2, 3, 4});
  const Indexed at(x);
  Expect("rotary_encoding { theta: 4 }", {{"x", x}}, x.shape(), [&](const Shape& i) {
    const double angle = i[2] < 2 ? i[1] : i[1] / 2.0;
    return at(i) * std::cos(angle) +
           at({i[0], i[1], i[2] ^ 1}) * std::sin(i[2] % 2 == 0 ? -angle : angle);
  });
}

// Without a hidden matrix or biases, each step of a layer is its formula alone.
TEST_F(PrimitivesTest, RecurrentLayersFeedEachOther) {
  const Tensor x = Random({2, 3, 1});
  const Indexed at(x);
  const Tensor two = MakeTensor(DType::kFp32, {1, 1}, {2});
  const Tensor zero = MakeTensor(DType::kFp32, {1, 1}, {0});
  Expect("rnn { layout: PYTORCH }",
         {{"x", x},
          {"weight_ih_l0", two},
          {"weight_hh_l0", zero},
          {"weight_ih_l1", two},
          {"weight_hh_l1", zero}},
         x.shape(), [&](const Shape& i) { return std::tanh(2 * std::tanh(2 * at(i))); });
  // The update gate is one half.
  const NamedTensors gru = {{"x", x},
                            {"weight_ih_l0", MakeTensor(DType::kFp32, {3, 1}, {0, 0, 1})},
                            {"weight_hh_l0", MakeTensor(DType::kFp32, {3, 1}, {0, 0, 0})}};
  for (const char* reset_after : {"true", "false"}) {
    Expect(absl::StrCat("gru { layout: PYTORCH reset_after: ", reset_after, " }"), gru, x.shape(),
           [&](const Shape& i) {
             return SumOver({i[1] + 1}, [&](const Shape& back) {
               return std::tanh(at({i[0], i[1] - back[0], 0})) / (2 << back[0]);
             });
           });
  }
}

TEST_F(PrimitivesTest, LongOpsStopWhenNobodyWantsTheResult) {
  runner.proceed = [] { return absl::CancelledError("gone"); };
  const Tensor square = Random({200, 200});
  const Tensor volume = Random({1, 1, 4, 4, 4});
  const auto stops = Fails(absl::StatusCode::kCancelled, "gone");
  EXPECT_THAT(runner.Run("matmul {}", {{"x", square}, {"other", square}}), stops);
  EXPECT_THAT(runner.Run("sort {}", {{"x", square}}), stops);
  EXPECT_THAT(runner.Run("conv3d {}", {{"x", volume}, {"weight", volume}}), stops);
  EXPECT_THAT(runner.Run("interpolate1d { scale_factor: 2 }", {{"x", Random({1, 1, 4})}}), stops);
}

}  // namespace
}  // namespace kiln::test
