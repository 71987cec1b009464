// The data on which oneDNN alone gives wrong numbers and no error.

#include <bit>
#include <cmath>
#include <limits>
#include <string>

#include "core/ops/simd/convert.h"
#include "core/tensor/convert.h"
#include "tests/core/ops/norm/reference.h"
#include "tests/support/ops.h"
#include "tests/support/status.h"

namespace kiln::test {
namespace {

using enum DType;
using testing::Each;
using testing::ElementsAre;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Case {
  // All but the closing brace.
  std::string op;
  Shape shape;

  std::string With(const std::string& attributes = "") const { return op + " " + attributes + "}"; }
};

const std::string kBatch = "batch_norm { use_global_stats: false affine: false";

// One for each way in which statistics are gathered.
const Case kCentered[] = {
    {"layer_norm {", {5, 768}},
    {"layer_norm {", {2, 16'500}},
    {"group_norm { num_groups: 2", {2, 4, 2'500}},
    {"instance_norm {", {2, 3, 50}},
    {kBatch, {3, 4, 700}},
    {kBatch + " channels_last: true", {2'000, 5}},
};

testing::AssertionResult IsRight(const std::string& op, const NamedTensors& tensors,
                                 double tolerance = 1e-5) {
  const Expected expected = ReferenceNorm(op, tensors);
  OpRunner runner;
  for (const bool in_place : {false, true}) {
    runner.in_place = in_place;
    if (auto agrees = Agrees(Must(runner.Run(op, tensors)), expected, tolerance); !agrees) {
      return agrees << " of " << op << " on " << FormatShape(tensors.at("x").shape());
    }
  }
  return testing::AssertionSuccess();
}

void ExpectRightBothWays(const Case& c, const Tensor& x, const std::string& attributes = "") {
  EXPECT_TRUE(IsRight(c.With(attributes + " prop_kind: FORWARD_TRAINING"), {{"x", x}}));
  EXPECT_TRUE(IsRight(c.With(attributes + " prop_kind: BACKWARD"),
                      {{"x", x}, {"diff_y", RandomTensor(kFp32, c.shape, 2)}}));
}

TEST(NormAccuracy, EqualElementsGiveExactlyBeta) {
  for (const Case& c : kCentered) {
    const Shape weights = ShapesFor(c.With(), c.shape).weights;
    for (const char* epsilon : {"", "epsilon: 0"}) {
      for (const double value : {12345.678, 0.1, 0.0, -3e30}) {
        Case affine = c;
        if (const size_t at = c.op.find("affine: false"); at != std::string::npos) {
          affine.op.erase(at, 13);
        }
        const NamedTensors y = Must(OpRunner().Run(
            affine.With(epsilon), {{"x", RandomTensor(kFp32, c.shape, 1, value, 0)},
                                   {"gamma", RandomTensor(kFp32, weights, 2)},
                                   {"beta", RandomTensor(kFp32, weights, 3, 5, 0)}}));
        EXPECT_TRUE(IsClose(y.at("y"), std::vector<double>(y.at("y").elements(), 5), 0))
            << affine.With(epsilon) << " on " << value;
      }
    }
  }
}

TEST(NormAccuracy, AnElementAloneGivesBeta) {
  const Tensor x = MakeTensor(kFp32, {3, 1}, {7, 0, -2});
  const Tensor beta = MakeTensor(kFp32, {1}, {5});
  for (const char* op : {"layer_norm {}", "group_norm { num_groups: 1 }", "instance_norm {}"}) {
    EXPECT_THAT(Doubles(Must(OpRunner().Run(op, {{"x", x}, {"beta", beta}})).at("y")), Each(5));
  }
}

// The means cover both sides of the point at which a row takes the careful path.
TEST(NormAccuracy, ALargeMeanCostsNothing) {
  for (const Case& c : kCentered) {
    for (const double mean : {1.9, 2.1, 8.5, -100.0, 10'000.0}) {
      SCOPED_TRACE(mean);
      ExpectRightBothWays(c, RandomTensor(kFp32, c.shape, 1, mean));
    }
  }
}

TEST(NormAccuracy, AMillionElementsWithALargeMeanDoNotDrift) {
  const Tensor x = RandomTensor(kFp32, {1, 1, 1 << 20}, 1, 10'000);
  const Expected expected = ReferenceNorm("layer_norm {}", {{"x", x}});
  for (const std::string& op :
       {std::string("layer_norm {}"), kBatch + "}", std::string("group_norm { num_groups: 1 }")}) {
    EXPECT_TRUE(Agrees(Must(OpRunner().Run(op, {{"x", x}})), expected)) << op;
  }
  const Tensor column({kFp32, {1 << 20, 1}}, x.buffer());
  EXPECT_TRUE(Agrees(Must(OpRunner().Run(kBatch + "}", {{"x", column}})), expected));
}

TEST(NormAccuracy, AnOutlierInFirstPlaceCostsNothing) {
  for (const Case& c : kCentered) {
    Tensor x = RandomTensor(kFp32, c.shape, 1, 1'000);
    x.mutable_values<float>()[0] = 0;
    ExpectRightBothWays(c, x);
  }
}

TEST(NormAccuracy, SquaresBeyondTheRangeOfFp32StillNormalize) {
  std::vector<Case> cases(std::begin(kCentered), std::end(kCentered));
  cases.push_back({"rms_norm {", {5, 768}});
  for (const Case& c : cases) {
    for (const double deviation : {1e20, 1e-24}) {
      const Tensor x = RandomTensor(kFp32, c.shape, 1, 0, deviation);
      EXPECT_TRUE(IsRight(c.With("epsilon: 0"), {{"x", x}})) << deviation;
      EXPECT_TRUE(IsRight(c.With("epsilon: 0 prop_kind: BACKWARD"),
                          {{"x", x}, {"diff_y", RandomTensor(kFp32, c.shape, 2)}}));
    }
  }
}

TEST(NormAccuracy, HardRowsAmongOrdinaryOnesAreAllRight) {
  Tensor x = RandomTensor(kFp32, {70, 96}, 1);
  for (const int row : {0, 5, 6, 31, 69}) {
    for (float& value : x.mutable_values<float>().subspan(row * 96, 96)) value += 10'000;
  }
  NamedTensors tensors = {{"x", x}, {"scale_shift", RandomTensor(kFp32, {2, 96}, 2)}};
  EXPECT_TRUE(IsRight("layer_norm {}", tensors));
  tensors.Add("diff_y", RandomTensor(kFp32, x.shape(), 3));
  EXPECT_TRUE(IsRight("layer_norm { prop_kind: BACKWARD }", tensors));
}

TEST(NormAccuracy, ANanSpoilsOnlyWhatSharesItsStatistics) {
  std::vector<Case> cases(std::begin(kCentered), std::end(kCentered));
  cases.push_back({"rms_norm {", {5, 37}});
  for (const Case& c : cases) {
    Tensor x = RandomTensor(kFp32, c.shape, 1, 1);
    x.mutable_values<float>()[x.elements() / 2] = kNan;
    ExpectRightBothWays(c, x);
  }
}

TEST(NormAccuracy, AnInfinitySpoilsOnlyItsRow) {
  Tensor x = RandomTensor(kFp32, {5, 37}, 1);
  x.mutable_values<float>()[80] = kInfinity;
  for (const char* op : {"layer_norm {}", "rms_norm {}"}) {
    EXPECT_TRUE(IsRight(op, {{"x", x}}));
  }
}

// oneDNN's own gives 0, 0, 0, 0.
TEST(NormAccuracy, RmsGradientSubtractsNoMean) {
  const NamedTensors outputs =
      Must(OpRunner().Run("rms_norm { epsilon: 0 prop_kind: BACKWARD }",
                          {{"x", MakeTensor(kFp32, {4}, {1, -1, 1, -1})},
                           {"diff_y", MakeTensor(kFp32, {4}, {1, 1, 1, 1})}}));
  EXPECT_THAT(Doubles(outputs.at("diff_x")), ElementsAre(1, 1, 1, 1));
}

// oneDNN has no such primitive.
TEST(NormAccuracy, BackwardDataTakesWeightsAndReturnsOnlyDiffX) {
  const NamedTensors outputs =
      Must(OpRunner().Run("layer_norm { epsilon: 0 prop_kind: BACKWARD_DATA }",
                          {{"x", MakeTensor(kFp32, {4}, {1, -1, 1, -1})},
                           {"diff_y", MakeTensor(kFp32, {4}, {1, 0, 0, 0})},
                           {"scale_shift", MakeTensor(kFp32, {2, 4}, {8, 1, 1, 1, 5, 5, 5, 5})}}));
  EXPECT_EQ(outputs.size(), 1);
  EXPECT_THAT(Doubles(outputs.at("diff_x")), ElementsAre(4, 0, -4, 0));
}

TEST(NormAccuracy, OldBurnAddsEpsilonAfterTheRoot) {
  const Tensor x = MakeTensor(kFp32, {1, 1, 2}, {-3, 3});
  for (const std::string op : {"layer_norm {", "group_norm { num_groups: 1", "instance_norm {"}) {
    const NamedTensors outputs =
        Must(OpRunner().Run(op + " epsilon: 1 epsilon_outside_sqrt: true }", {{"x", x}}));
    EXPECT_THAT(Doubles(outputs.at("y")), ElementsAre(-0.75, 0.75)) << op;
  }
}

// Every value of the type, and the floats at and beside each point where rounding turns.
TEST(HalfPrecision, ConvertsAsThePortableCodeDoes) {
  const auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  for (const DType dtype : {kBf16, kFp16}) {
    Tensor halves = Tensor::Allocate({dtype, {0xFFFF}});
    for (int bits = 0; bits < 0xFFFF; ++bits) halves.mutable_values<uint16_t>()[bits] = bits;
    std::vector<float> floats(halves.elements());
    ToFp32(dtype, halves.bytes().data(), floats.data(), halves.elements());
    EXPECT_TRUE(std::ranges::equal(floats, Doubles(halves), same)) << Name(dtype);

    for (int i = 0; i + 1 < 0xFFFF; ++i) {
      const auto middle = static_cast<float>((double{floats[i]} + floats[i + 1]) / 2);
      floats.insert(floats.end(),
                    {middle, std::nextafter(middle, 0.0F), std::nextafter(middle, 2 * middle)});
    }
    floats.insert(floats.end(), {65'520, 3.4e38F, std::bit_cast<float>(0x7F800001)});
    const Shape shape = {std::ssize(floats)};
    Tensor narrowed = Tensor::Allocate({dtype, shape});
    FromFp32(dtype, floats.data(), narrowed.mutable_bytes().data(), shape[0]);
    const Tensor expected = Convert(Tensor::CopyOf({kFp32, shape}, floats.data()), dtype);
    EXPECT_TRUE(std::ranges::equal(Doubles(narrowed), Doubles(expected), same)) << Name(dtype);
  }
}

}  // namespace
}  // namespace kiln::test
