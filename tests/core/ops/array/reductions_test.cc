// The ops that work along one axis, against float64.

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/core/ops/array/reference.h"

namespace kiln::test {
namespace {

using Line = std::vector<double>;

double SumOf(const Line& line, double (*term)(double)) {
  double sum = 0;
  for (const double value : line) sum += term(value);
  return sum;
}

double SumOfPowers(const Line& line) {
  return SumOf(line, [](double v) { return std::exp(v); });
}

// Each element of y is `element(x, summary(x's line))`. An op without `element` gives the summary.
constexpr struct {
  const char* name;
  double (*summary)(const Line&);
  double (*element)(double, double);
  const char* attributes = "";
} kAlongAxis[] = {
    {"softmax", SumOfPowers, [](double x, double sum) { return std::exp(x) / sum; }},
    {"log_softmax", SumOfPowers, [](double x, double sum) { return x - std::log(sum); }},
    {"l2_normalize", [](const Line& line) { return SumOf(line, [](double v) { return v * v; }); },
     [](double x, double squares) { return x / std::sqrt(squares); }},
    {"max_dim", [](const Line& line) { return std::ranges::max(line); }, nullptr},
    {"mean_dim",
     [](const Line& line) { return SumOf(line, [](double v) { return v; }) / line.size(); },
     nullptr},
    {"first_dim", [](const Line& line) { return line.front(); }, nullptr},
    {"last_dim", [](const Line& line) { return line.back(); }, nullptr},
    {"weighted_mean_dim",
     [](const Line& line) {
       double sum = 0;
       for (size_t i = 0; i < line.size(); ++i) sum += (i + 1) * line[i];
       return sum / (line.size() * (line.size() + 1) / 2.0);
     },
     nullptr, "weighting: POSITION"},
    {"weighted_mean_dim",
     [](const Line& line) {
       return SumOf(line, [](double v) { return v; }) / std::sqrt(line.size());
     },
     nullptr, "weighting: SQRT_COUNT"},
};

void CheckAlong(const Tensor& x, int dim) {
  const Shape& shape = x.shape();
  const std::vector<double> values = Doubles(x);
  Shape reduced = shape;
  reduced[dim] = 1;
  for (const auto& op : kAlongAxis) {
    const std::vector<double> summaries = Tabulate(reduced, [&](Shape index) {
      Line line;
      for (; index[dim] < shape[dim]; ++index[dim]) line.push_back(values[OffsetAt(index, shape)]);
      return op.summary(line);
    });
    const auto element = [&](const Shape& index) {
      return op.element(values[OffsetAt(index, shape)], summaries[OffsetAt(index, reduced)]);
    };
    const bool reduces = op.element == nullptr;
    ExpectOutput(absl::StrCat(op.name, " { dim: ", dim, " ", op.attributes, " }"), {{"x", x}},
                 {x.dtype(), reduces ? reduced : shape},
                 reduces ? summaries : Tabulate(shape, element), ToleranceOf(x.dtype()));
  }
}

TEST(AlongAxisTest, FollowsItsFormulaAlongAnyAxisInAnyType) {
  for (const DType dtype : kFloatTypes) {
    // 515 is more than one band of lines.
    for (const Shape& shape : {Shape{17}, Shape{3, 5, 33}, Shape{4, 515}}) {
      for (int dim = 0; dim < shape.size(); ++dim)
        CheckAlong(RandomTensor(dtype, shape, 1, 1, 3), dim);
    }
  }
}

TEST(AlongAxisTest, LongLinesAreDividedBetweenThreads) {
  CheckAlong(RandomTensor(DType::kFp32, {61, 1099}, 1, 1, 3), 1);
}

// A mean adds eight rows, or eight vectors of a line, at a time.
TEST(AlongAxisTest, TakesLinesAroundTheLengthsOfPartialSums) {
  for (const int64_t length : {7, 8, 9, 16, 33, 64, 65, 128, 131}) {
    CheckAlong(RandomTensor(DType::kFp32, {length, 19}, 1, 1, 3), 0);
    CheckAlong(RandomTensor(DType::kFp32, {2, length}, 1, 1, 3), 1);
  }
}

TEST(AlongAxisTest, MeanOfEqualElementsIsExactEvenIfTheirSumOverflows) {
  const std::vector<double> kinds = {0.1F, 3e38F, -3e38F, 0x1p-149, std::nan(""), INFINITY};
  const auto kind = [&](int64_t line) { return kinds[line % kinds.size()]; };
  for (const int dim : {0, 1}) {
    const Shape shape = dim == 0 ? Shape{259, 23} : Shape{23, 259};
    const Tensor x = MakeTensor(
        DType::kFp32, shape, Tabulate(shape, [&](const Shape& at) { return kind(at[1 - dim]); }));
    ExpectOutput(absl::StrCat("mean_dim { keep_dim: false dim: ", dim, " }"), {{"x", x}},
                 {DType::kFp32, {23}}, Tabulate({23}, [&](const Shape& at) { return kind(at[0]); }),
                 0);
  }
}

TEST(AlongAxisTest, MaskLeavesElementsOut) {
  constexpr double kLowest = -std::numeric_limits<double>::infinity();
  const NamedTensors inputs = {{"x", MakeTensor(DType::kFp32, {2, 3}, {9, 1, 2, 4, 5, 6})},
                               {"mask_pad", MakeTensor(DType::kBool, {2, 3}, {1, 0, 0, 1, 1, 1})}};
  const TensorSpec y = {DType::kFp32, {2}};
  ExpectOutput("max_dim { dim: 1 keep_dim: false }", inputs, y, {2, kLowest}, 0);
  ExpectOutput("mean_dim { dim: 1 keep_dim: false }", inputs, y, {1.5, 0}, 0);
  ExpectOutput("first_dim { dim: 1 keep_dim: false }", inputs, y, {1, 4}, 0);
  ExpectOutput("last_dim { dim: 1 keep_dim: false }", inputs, y, {2, 0}, 0);
}

TEST(AlongAxisTest, ElementsThatAreNotPooledKeepTheirPositions) {
  const NamedTensors inputs = {
      {"x", MakeTensor(DType::kFp32, {2, 4}, {9, 8, 5, 10, 9, 8, 7, 6})},
      {"mask_keep", MakeTensor(DType::kBool, {2, 4}, {0, 1, 1, 1, 0, 1, 1, 0})},
      {"mask_pool", MakeTensor(DType::kBool, {2, 4}, {1, 0, 1, 1, 1, 0, 0, 1})}};
  const TensorSpec y = {DType::kFp32, {2, 1}};
  ExpectOutput("weighted_mean_dim { dim: 1 weighting: POSITION }", inputs, y,
               {(2 * 5 + 3 * 10) / 5.0, 0}, 1e-6);
  ExpectOutput("weighted_mean_dim { dim: 1 weighting: SQRT_COUNT }", inputs, y,
               {15 / std::sqrt(2.0), 0}, 1e-6);
  ExpectOutput("first_dim { dim: 1 }", inputs, y, {5, 8}, 0);
  ExpectOutput("last_dim { dim: 1 }", inputs, y, {10, 0}, 0);
}

TEST(AlongAxisTest, NanSpoilsOnlyItsOwnLine) {
  const double nan = std::nan("");
  const Tensor x = MakeTensor(DType::kFp32, {2, 2}, {nan, 1, 1, 1});
  for (const int dim : {0, 1}) {
    ExpectOutput(absl::StrCat("softmax { dim: ", dim, " }"), {{"x", x}}, x.spec(),
                 {nan, dim == 1 ? nan : 0.5, dim == 0 ? nan : 0.5, 0.5}, 0);
    ExpectOutput(absl::StrCat("max_dim { keep_dim: false dim: ", dim, " }"), {{"x", x}},
                 {DType::kFp32, {2}}, {nan, 1}, 0);
  }
}

}  // namespace
}  // namespace kiln::test
