// The numbers of conv1d, conv2d and the pools, against PyTorch and the float64 reference.

#include "tests/core/ops/conv/windows.h"

#include <rapidcheck.h>

#include <cmath>
#include <limits>

#include "absl/strings/str_split.h"
#include "core/ops/dnnl/precision.h"
#include "core/tensor/convert.h"
#include "tests/core/ops/conv/forms.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace kiln::test {
namespace {

using enum DType;

testing::AssertionResult Follows(OpRunner& runner, const Windows& call, const Form& form) {
  return form.Matches(runner, call.Op(), call.Tensors(), call.output_shape(),
                      [&](const NamedTensors& tensors) { return call.Reference(tensors); });
}

TEST(Windows, EqualPyTorchInEveryTypeAndLayout) {
  OpRunner runner;
  const std::vector<std::string> lines =
      absl::StrSplit(ReadBytes(SourcePath("tests/data/conv/windows.txt")), '\n', absl::SkipEmpty());
  ASSERT_FALSE(lines.empty());
  for (const std::string& line : lines) {
    const std::vector<std::string> fields = absl::StrSplit(line, ';');
    const Tensor y = ParseTensor(kFp64, fields[4]);
    for (const DType dtype : {kFp32, kBf16, kFp16}) {
      NamedTensors tensors = {{"x", ParseTensor(dtype, fields[1])}};
      if (!fields[2].empty()) tensors.Add("weight", ParseTensor(dtype, fields[2]));
      if (!fields[3].empty()) tensors.Add("bias", ParseTensor(dtype, fields[3]));
      for (const Form& form : {Form{false, dtype}, Form{true, dtype}}) {
        EXPECT_TRUE(form.Matches(runner, fields[0], tensors, y.shape(),
                                 [&](const NamedTensors&) { return Doubles(y); }));
      }
    }
  }
}

Side AnySide(int64_t longest) {
  Side side = {.taps = AnySize(3, 8),
               .stride = AnySize(1, 4),
               .dilation = AnySize(1, 5),
               .before = AnySize(2, 12) - 1,
               .after = AnySize(2, 12) - 1};
  const int64_t least = (side.taps - 1) * side.dilation + 1 - side.before - side.after;
  side.size = std::max<int64_t>(least, 0) + AnySize(9, longest) - 1;
  return side;
}

std::vector<Side> AnySides() {
  if (Between(0, 1) == 0) return {AnySide(2000)};
  return {AnySide(30), AnySide(30)};
}

void RequireFollows(OpRunner& runner, const Windows& call) {
  RC_PRE(call.work() < 4'000'000);
  RC_PRE(TensorSpec{.shape = call.output_shape()}.elements() < 40'000);
  const auto result = Follows(runner, call, AnyForm(runner, /*fused=*/call.kind == "conv"));
  if (!result) RC_FAIL(result.message());
}

TEST(Conv, FollowsTheFormulaInAnyLayoutWithAnyFusion) {
  OpRunner runner;
  EXPECT_TRUE(rc::check([&] {
    RequireFollows(runner, {.batch = Between(1, 2),
                            .groups = AnySize(1, 5),
                            .inputs = AnySize(20, 100),
                            .outputs = AnySize(20, 150),
                            .sides = AnySides()});
  }));
}

TEST(Conv, SequencesInPairsFollowTheFormula) {
  OpRunner runner;
  EXPECT_TRUE(rc::check([&] {
    Side side = {.taps = Between(2, 11),
                 .dilation = AnySize(2, 7),
                 .before = AnySize(9, 90) - 1,
                 .after = AnySize(9, 90) - 1};
    side.size =
        std::max<int64_t>((side.taps - 1) * side.dilation - side.before - side.after + 1, 0) +
        AnySize(30, 700) - 1;
    RequireFollows(runner, {.batch = Between(1, 2),
                            .inputs = 7 + AnySize(20, 130),
                            .outputs = 7 + AnySize(20, 80),
                            .sides = {side}});
  }));
}

TEST(Conv, FewOutputsFollowTheFormula) {
  OpRunner runner;
  EXPECT_TRUE(rc::check([&] {
    RequireFollows(runner, {.batch = Between(1, 2),
                            .inputs = 8 * Between(1, 5),
                            .outputs = Between(1, 5),
                            .sides = AnySides()});
  }));
}

// The differences of neighbours, or the sums of weights, overflow. The formula's products do not.
TEST(Conv, InPairsDoesNotOverflowBeforeTheFormula) {
  const Windows call = {.inputs = 16, .outputs = 16, .sides = {{40, 2}}};
  for (const auto& [x, weight] : {std::pair{3e38, 1e-10}, {1e-10, 3e38}}) {
    std::vector<double> frames(16 * 40);
    for (size_t i = 0; i < frames.size(); ++i) frames[i] = i % 3 == 0 ? -x : x;
    NamedTensors tensors = call.Tensors();
    tensors.at("x") = MakeTensor(kFp32, {1, 16, 40}, frames);
    tensors.at("weight") = MakeTensor(kFp32, {16, 16, 2}, std::vector<double>(16 * 16 * 2, weight));
    EXPECT_TRUE(
        IsClose(Must(OpRunner().Run(call.Op(), tensors)).at("y"), call.Reference(tensors), 1e-5));
  }
}

// So a causal layer shows nothing of what is to come, even in its rounding.
TEST(Conv, InPairsMakesEachOutputFromItsOwnWindow) {
  for (const int64_t taps : {2, 3, 7}) {
    const Windows call = {.inputs = 16, .outputs = 16, .sides = {{40, taps, 1, 1, taps - 1}}};
    NamedTensors tensors = call.Tensors();
    const std::vector<double> before = Doubles(Must(OpRunner().Run(call.Op(), tensors)).at("y"));
    for (const int64_t frame : {21, 20}) {
      tensors.at("x").mutable_values<float>()[frame] = 1e12F;
      const std::vector<double> after = Doubles(Must(OpRunner().Run(call.Op(), tensors)).at("y"));
      EXPECT_TRUE(std::equal(after.begin(), after.begin() + frame, before.begin())) << taps;
      EXPECT_NE(after[frame], before[frame]);
    }
  }
}

TEST(Conv, DepthwiseFollowsTheFormula) {
  OpRunner runner;
  EXPECT_TRUE(rc::check([&] {
    RequireFollows(runner, {.batch = Between(1, 2), .groups = Between(2, 90), .sides = AnySides()});
  }));
}

TEST(Pool, FollowsTheFormula) {
  OpRunner runner;
  EXPECT_TRUE(rc::check([&] {
    Windows call = {.kind = Between(0, 1) == 0 ? "max_pool" : "avg_pool",
                    .batch = Between(1, 2),
                    .groups = Between(1, 90),
                    .sides = AnySides(),
                    .ceil_mode = Between(0, 1) == 0};
    if (call.kind == "avg_pool") {
      call.count_include_pad = Between(0, 1) == 0;
      for (Side& side : call.sides) side.dilation = 1;
    }
    RequireFollows(runner, call);
  }));
}

// Each takes another path, and is large enough for two threads.
std::vector<Windows> LargeConvolutions() {
  return {
      // Winograd's: several runs of tiles, the last short; several blocks of channels.
      {.inputs = 32, .outputs = 32, .sides = {{21, 3, 1, 1, 1, 1}, {45, 3, 1, 1, 4, 0}}},
      {.batch = 3, .inputs = 128, .outputs = 96, .sides = {{5, 3, 1, 1, 1, 1}, {8, 3}}},
      // The same with matrices too narrow for oneDNN, in one panel and in several.
      {.inputs = 16, .outputs = 24, .sides = {{33, 3, 1, 1, 1, 1}, {45, 3, 1, 1, 4, 0}}},
      {.batch = 2, .inputs = 64, .outputs = 48, .sides = {{11, 3}, {13, 3, 1, 1, 1, 1}}},
      // Panels, the last filled up: sliding, gathered, and read in place.
      {.inputs = 200, .outputs = 100, .sides = {{70, 7, 2, 1, 3, 3}}},
      {.groups = 2,
       .inputs = 120,
       .outputs = 130,
       .sides = {{5, 3, 2, 1, 1, 1}, {5, 3, 2, 1, 1, 1}}},
      {.batch = 2, .inputs = 20, .outputs = 1030, .sides = {{7}, {7}}},
      // Many tiles: sliding, and gathered.
      {.inputs = 34, .outputs = 33, .sides = {{2500, 3, 2, 1, 1, 1}}},
      {.inputs = 65, .outputs = 66, .sides = {{25, 3, 1, 1, 1, 1}, {23, 2}}},
      // In pairs: many tiles, and many blocks of weights that are fetched ahead.
      {.inputs = 8, .outputs = 16, .sides = {{2500, 11, 1, 5, 25, 25}}},
      {.inputs = 128, .outputs = 200, .sides = {{75, 3, 1, 1, 1, 1}}},
      // Narrow: tiles of part of a row, and of several rows.
      {.inputs = 2, .outputs = 64, .sides = {{20, 3, 1, 1, 1, 1}, {250, 3, 1, 1, 1, 1}}},
      {.inputs = 3, .outputs = 24, .sides = {{70, 7, 2, 1, 3, 3}, {66, 7, 2, 1, 3, 3}}},
  };
}

TEST(Conv, LargeLayersFollowTheFormulaWithAnyFusion) {
  OpRunner runner;
  runner.threads = 2;
  for (const Windows& call : LargeConvolutions()) {
    runner.in_place = false;
    EXPECT_TRUE(Follows(runner, call, {true, kFp32, "LEAKY_RELU", "RELU", /*residual=*/true}));
    runner.in_place = true;
    EXPECT_TRUE(Follows(runner, call, {true, kFp32, "", "GELU", /*residual=*/true, /*bf16=*/true}));
  }
}

TEST(Conv, GivesTheSameBitsOnAnyNumberOfThreads) {
  OpRunner runner;
  for (const Windows& call : LargeConvolutions()) {
    const NamedTensors tensors = call.Tensors();
    runner.threads = 1;
    const Tensor alone = Must(runner.Run(call.Op(), tensors)).at("y");
    runner.threads = 3;
    const Tensor shared = Must(runner.Run(call.Op(), tensors)).at("y");
    EXPECT_TRUE(std::ranges::equal(alone.bytes(), shared.bytes())) << call.Op();
  }
}

TEST(Conv, InBf16RoundsItsFactorsOrWarns) {
  const Windows call = {.inputs = 32, .outputs = 32, .sides = {{6, 3}, {6, 3}}};
  const bool rounds = EffectivePrecision(kBf16) == kBf16;
  NamedTensors factors = call.Tensors();
  for (const char* name : {"x", "weight"}) {
    factors.at(name) = Convert(factors.at(name), rounds ? kBf16 : kFp32);
  }
  OpRunner runner;
  const Tensor y =
      Must(runner.Run("conv2d { fusion { precision: BF16 } }", call.Tensors())).at("y");
  EXPECT_TRUE(IsClose(y, call.Reference(factors), 1e-5));
  EXPECT_EQ(runner.warnings.size(), rounds ? 0 : 1);
  EXPECT_THAT(runner.implementations, testing::Each(testing::Not(testing::HasSubstr("ref"))));
}

TEST(Windows, FollowTheFormulaAtTheExtremes) {
  constexpr int64_t kFar = 1 << 30;
  OpRunner runner;
  for (const Windows& call : std::vector<Windows>{
           // Steps that the padding takes back.
           {.inputs = 8, .sides = {{5, 3, 1, kFar, kFar, kFar}}},
           {.groups = 2, .sides = {{4, 3, 1, kFar, kFar, kFar}, {3, 2, kFar, 1, kFar, kFar}}},
           {.inputs = 2, .sides = {{4, 2, kFar, kFar, kFar, kFar}, {3, 1, kFar, kFar}}},
           {.kind = "max_pool", .sides = {{4, 3, 1, kFar, kFar, kFar}, {3, 2, kFar, 1, kFar}}},
           // One tap that sees padding, in one row.
           {.inputs = 3, .sides = {{1, 1, 2, 1, 1}, {4, 1, 1, 1, 2, 1}}},
           {.inputs = 3, .sides = {{1}, {4, 1, 1, 1, 2, 1}}},
           // A patch so long that a tile is a few pixels.
           {.inputs = 2, .sides = {{70'010, 70'000}}},
           // Nothing to read, or nothing to write.
           {.inputs = 8, .sides = {{0, 2, 1, 1, 2, 2}}},
           {.inputs = 32, .outputs = 32, .sides = {{0, 3, 1, 1, 2, 2}, {3, 3}}},
           {.batch = 0, .sides = {{4, 2}}},
           {.kind = "avg_pool", .groups = 0, .sides = {{4, 2}}},
       }) {
    EXPECT_TRUE(Follows(runner, call, {.channels_last = false}));
    EXPECT_TRUE(Follows(runner, call, {.channels_last = true}));
  }
}

TEST(Pool, TakesNanForTheLargest) {
  const double nan = std::numeric_limits<double>::quiet_NaN();
  const NamedTensors x = {{"x", MakeTensor(kFp32, {1, 1, 6}, {nan, 1, 2, nan, -3, -4})}};
  const Tensor y = Must(OpRunner().Run("max_pool1d { kernel_size: 2 }", x)).at("y");
  EXPECT_TRUE(IsClose(y, std::vector<double>{nan, nan, -3}, 0));
}

TEST(Pool, KeepsTheMeanOfALongAxisAccurate) {
  const std::vector<double> values(200'000, 0.1);
  const NamedTensors x = {{"x", MakeTensor(kFp32, {1, 1, 200'000}, values)}};
  const Tensor y = Must(OpRunner().Run("adaptive_avg_pool1d { output_size: 1 }", x)).at("y");
  EXPECT_TRUE(IsClose(y, std::vector<double>{0.1}, 2e-5));
}

}  // namespace
}  // namespace kiln::test
