// add, sub, mul and div against float64.

#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/core/ops/array/reference.h"

namespace kiln::test {
namespace {

constexpr struct {
  const char* name;
  double (*formula)(double, double);
} kOperators[] = {
    {"add", [](double a, double b) { return a + b; }},
    {"sub", [](double a, double b) { return a - b; }},
    {"mul", [](double a, double b) { return a * b; }},
    {"div", [](double a, double b) { return a / b; }},
};

TEST(ArithmeticTest, BroadcastsAnInputOrAWeightOnEitherSide) {
  const struct {
    Shape x, other, y;
  } cases[] = {
      {{}, {}, {}},
      {{3, 17}, {3, 17}, {3, 17}},
      {{2, 3, 19}, {3, 1}, {2, 3, 19}},
      {{4, 1}, {2, 1, 33}, {2, 4, 33}},
      {{0, 5}, {5}, {0, 5}},
      {{257, 259}, {259}, {257, 259}},
  };
  for (const auto& sizes : cases) {
    for (const DType dtype : {DType::kFp32, DType::kBf16}) {
      const Tensor x = RandomTensor(dtype, sizes.x, 1, 8);
      const Tensor other = RandomTensor(dtype, sizes.other, 2, -8);
      const std::vector<double> a = Doubles(x);
      const std::vector<double> b = Doubles(other);
      for (const auto& each : kOperators) {
        // The reversed form also takes its operand as a weight.
        const bool reverse = dtype == DType::kBf16;
        const auto expected = Tabulate(sizes.y, [&](const Shape& index) {
          const double u = a[OffsetAt(index, sizes.x)];
          const double v = b[OffsetAt(index, sizes.other)];
          return reverse ? each.formula(v, u) : each.formula(u, v);
        });
        ExpectOutput(absl::StrCat(each.name, reverse ? " { reverse: true }" : " {}"),
                     {{"x", x}, {reverse ? "weight" : "other", other}}, {dtype, sizes.y}, expected,
                     ToleranceOf(dtype));
      }
    }
  }
}

TEST(ArithmeticTest, IntegersStayIntegersUnlessDividedOrScaledByAFraction) {
  const NamedTensors x = {{"x", MakeTensor(DType::kInt8, {3}, {-128, 0, 127})}};
  ExpectOutput("add { scalar: 2 }", x, {DType::kInt64, {3}}, {-126, 2, 129}, 0);
  ExpectOutput("sub { scalar: 1 reverse: true }", x, {DType::kInt64, {3}}, {129, 1, -126}, 0);
  ExpectOutput("mul { scalar: -3 }", x, {DType::kInt64, {3}}, {384, 0, -381}, 0);
  ExpectOutput("mul { scalar: 0.5 }", x, {DType::kFp32, {3}}, {-64, 0, 63.5}, 0);
  ExpectOutput("div { scalar: 2 }", x, {DType::kFp32, {3}}, {-64, 0, 63.5}, 0);
}

TEST(ArithmeticTest, AnIntegerOverflowWraps) {
  ExpectOutput("mul { scalar: 2 }", {{"x", MakeTensor(DType::kInt64, {1}, {0x1p62})}},
               {DType::kInt64, {1}}, {-0x1p63}, 0);
}

}  // namespace
}  // namespace kiln::test
