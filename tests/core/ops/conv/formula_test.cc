// conv_transpose1d's numbers, against PyTorch and the float64 reference.

#include <rapidcheck.h>

#include <cmath>
#include <cstring>
#include <limits>
#include <thread>

#include "absl/strings/str_split.h"
#include "core/ops/conv/geometry.h"
#include "core/ops/module.h"
#include "core/tensor/convert.h"
#include "tests/core/ops/conv/forms.h"
#include "tests/core/ops/conv/layer.h"
#include "tests/support/files.h"
#include "tests/support/ops.h"
#include "tests/support/status.h"

namespace kiln::test {
namespace {

using enum DType;

testing::AssertionResult FollowsFormula(OpRunner& runner, const Layer& layer,
                                        const NamedTensors& tensors) {
  const DType dtype = tensors.at("x").dtype();
  const Tensor y = Must(runner.Run(layer.Op(), tensors)).at("y");
  if (y.spec() != TensorSpec{dtype, layer.output_shape()}) {
    return testing::AssertionFailure() << layer.Describe() << " made " << FormatShape(y.shape());
  }
  return IsClose(y, layer.Reference(tensors), Tolerance(dtype)) << " for " << layer.Describe();
}

TEST(ConvTranspose1d, EqualsPyTorchInEveryType) {
  OpRunner runner;
  const std::vector<std::string> lines =
      absl::StrSplit(ReadBytes(SourcePath("tests/data/conv/cases.txt")), '\n', absl::SkipEmpty());
  ASSERT_FALSE(lines.empty());
  for (const std::string& line : lines) {
    const std::vector<std::string> fields = absl::StrSplit(line, ';');
    for (const DType dtype : {kFp32, kBf16, kFp16}) {
      NamedTensors tensors = {{"x", ParseTensor(dtype, fields[2])},
                              {"weight", ParseTensor(dtype, fields[3])}};
      if (!fields[4].empty()) tensors.Add("bias", ParseTensor(dtype, fields[4]));
      const Tensor expected = ParseTensor(dtype, fields[5]);
      const Tensor y = Must(runner.Run("conv_transpose1d {" + fields[1] + "}", tensors)).at("y");
      EXPECT_EQ(y.spec(), expected.spec()) << fields[0];
      EXPECT_TRUE(IsClose(y, Doubles(expected), 0)) << fields[0] << " in " << Name(dtype);
    }
  }
}

Layer AnyLayer() {
  Layer layer = {.batch = Between(1, 3),
                 .groups = AnySize(2, 20),
                 .inputs = AnySize(6, 300),
                 .outputs = AnySize(6, 70),
                 .taps = AnySize(17, 300),
                 .frames = AnySize(70, 700),
                 .stride = *rc::gen::element(1, 2, 4, 8, 3, 5, 40),
                 .dilation = AnySize(1, 9),
                 .padding_out = AnySize(2, 50) - 1};
  const int64_t rows = layer.batch * layer.groups * layer.outputs;
  RC_PRE(rows * layer.inputs * layer.taps * layer.frames < 3'000'000);
  RC_PRE(rows * layer.length() < 200'000);
  layer.padding = std::min(AnySize(9, layer.length()) - 1, layer.length() / 2);
  return layer;
}

TEST(ConvTranspose1d, FollowsTheFormulaForAnyLayerAndTypes) {
  OpRunner runner;
  EXPECT_TRUE(rc::check([&] {
    const Layer layer = AnyLayer();
    const NamedTensors all = layer.Tensors(*rc::gen::element(kFp32, kFp32, kBf16, kFp16),
                                           *rc::gen::element(kFp32, kBf16, kFp16, kFp64));
    runner.threads = Between(1, 3);
    const auto result =
        FollowsFormula(runner, layer, Between(0, 1) == 0 ? all : NamedTensors{all[0], all[1]});
    if (!result) RC_FAIL(result.message());
  }));
}

TEST(ConvTranspose1d, FollowsTheFormulaInAnyLayoutWithAnyFusion) {
  OpRunner runner;
  EXPECT_TRUE(rc::check([&] {
    Layer layer = AnyLayer();
    if (Between(0, 2) > 0) {
      // As in a vocoder, which makes it an ordinary convolution.
      layer.groups = layer.dilation = 1;
      layer.taps = DivideUp(layer.taps, layer.stride) * layer.stride;
      layer.padding = std::min(layer.padding, (layer.length() + 2 * layer.padding) / 2);
    }
    const auto result = AnyForm(runner, /*fused=*/true)
                            .Matches(runner, layer.Op(), layer.Tensors(), layer.output_shape(),
                                     [&](const NamedTensors& t) { return layer.Reference(t); });
    if (!result) RC_FAIL(result.message());
  }));
}

// An upsampling layer that is wide enough to be multiplied in pairs.
Layer AnyPairedLayer() {
  Layer layer = {.batch = Between(1, 2),
                 .inputs = 15 + AnySize(9, 120),
                 .outputs = AnySize(20, 70),
                 .frames = AnySize(30, 700),
                 .stride = *rc::gen::element(1, 2, 2, 5, 8, 40),
                 .padding_out = AnySize(2, 50) - 1};
  layer.taps = layer.stride * Between(2, 5);
  RC_PRE(layer.batch * layer.outputs * layer.inputs * layer.taps * layer.frames < 3'000'000);
  layer.padding = std::min(AnySize(9, layer.length()) - 1, layer.length() / 2);
  return layer;
}

TEST(ConvTranspose1d, InPairsFollowsTheFormulaInAnyLayoutWithAnyFusion) {
  OpRunner runner;
  EXPECT_TRUE(rc::check([&] {
    const Layer layer = AnyPairedLayer();
    const auto result = AnyForm(runner, /*fused=*/true)
                            .Matches(runner, layer.Op(), layer.Tensors(), layer.output_shape(),
                                     [&](const NamedTensors& t) { return layer.Reference(t); });
    if (!result) RC_FAIL(result.message());
  }));
}

// With a NaN or an infinity anywhere, the reference still says which outputs are finite.
TEST(ConvTranspose1d, SpreadsANanOrInfinityOnlyWhereTheFormulaDoes) {
  using Limits = std::numeric_limits<double>;
  OpRunner runner;
  EXPECT_TRUE(rc::check([&] {
    const Layer layer = Between(0, 1) == 0 ? AnyLayer() : AnyPairedLayer();
    NamedTensors tensors = layer.Tensors(*rc::gen::element(kFp32, kBf16, kFp16));
    Tensor& spoiled = tensors[Between(0, 2)].value;
    StoreFloat(
        spoiled.dtype(), *rc::gen::element(Limits::quiet_NaN(), Limits::infinity()),
        spoiled.buffer().get() + Between(0, spoiled.elements() - 1) * ElementSize(spoiled.dtype()));
    const auto result = FollowsFormula(runner, layer, tensors);
    if (!result) RC_FAIL(result.message());
  }));
}

// Each is large enough for three threads, and is shared out along another axis.
constexpr Layer kLargeLayers[] = {
    {.inputs = 24, .outputs = 8, .taps = 4, .frames = 6000, .stride = 2, .padding = 1},
    {.inputs = 24, .outputs = 3, .taps = 16, .frames = 4000, .stride = 8, .padding = 9},
    {.inputs = 8, .taps = 300, .frames = 1300, .stride = 3, .dilation = 2, .padding = 500},
    {.inputs = 130, .outputs = 99, .taps = 16, .frames = 70, .stride = 8, .padding_out = 20},
    {.inputs = 150, .taps = 16, .frames = 3001, .stride = 8},
    {.groups = 150, .taps = 12, .frames = 400, .stride = 2, .padding = 5},
    {.batch = 13, .groups = 2, .inputs = 16, .outputs = 4, .taps = 9, .frames = 290, .stride = 4},
};

TEST(ConvTranspose1d, GivesTheSameBitsOnAnyNumberOfThreads) {
  OpRunner runner;
  for (const Layer& layer : kLargeLayers) {
    for (const DType dtype : {kFp32, kBf16}) {
      const NamedTensors tensors = layer.Tensors(dtype);
      runner.threads = 1;
      const Tensor alone = Must(runner.Run(layer.Op(), tensors)).at("y");
      ASSERT_TRUE(IsClose(alone, layer.Reference(tensors), Tolerance(dtype))) << layer.Describe();
      for (const int threads : {2, 3}) {
        runner.threads = threads;
        const Tensor y = Must(runner.Run(layer.Op(), tensors)).at("y");
        EXPECT_EQ(std::memcmp(y.bytes().data(), alone.bytes().data(), y.bytes().size()), 0)
            << layer.Describe() << " on " << threads << " threads";
      }
    }
  }
}

TEST(ConvTranspose1d, FollowsTheFormulaAtTheExtremes) {
  constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();
  constexpr int64_t kFar = int64_t{1} << 58;
  OpRunner runner;
  for (const Layer& layer : std::initializer_list<Layer>{
           // So many channels that a tile is short, less than a vector, or one frame.
           {.inputs = 600, .outputs = 2, .taps = 4, .frames = 200, .stride = 2},
           {.inputs = 9000, .outputs = 2, .taps = 3, .frames = 11, .stride = 2},
           {.inputs = 70000, .taps = 2, .frames = 2},
           // oneDNN's deconvolution refuses padding_out - padding >= stride.
           {.taps = 3, .frames = 4, .dilation = 2, .padding_out = 1},
           {.taps = 3, .frames = 4, .stride = 2, .padding_out = 1000},
           // Steps that are never taken.
           {.taps = 3, .stride = kHuge},
           {.frames = 3, .dilation = kHuge},
           // Steps that the padding takes back.
           {.taps = 2, .frames = 3, .stride = kFar, .padding = kFar},
           {.taps = 3, .frames = 2, .dilation = kFar, .padding = kFar},
           {.taps = 2, .frames = 2, .stride = kFar, .padding = kFar / 2 - 2},
           // Nothing to read, or nothing to write.
           {.batch = 0, .taps = 2, .frames = 3},
           {.batch = 2, .inputs = 0, .outputs = 2, .taps = 2, .frames = 3},
           {.outputs = 0, .taps = 2, .frames = 3},
           {.outputs = 2, .taps = 4, .frames = 0},
           {.taps = 2, .frames = 3, .padding = 2},
       }) {
    EXPECT_TRUE(FollowsFormula(runner, layer, layer.Tensors()));
    EXPECT_TRUE(FollowsFormula(runner, layer, layer.Tensors(kFp16)));
  }
}

TEST(ConvTranspose1d, ReadsWeightsWhereverARecordPutThem) {
  const Layer layer = {.inputs = 17, .outputs = 70, .taps = 4, .frames = 5, .stride = 2};
  OpRunner runner;
  for (const DType dtype : {kFp32, kBf16, kFp16, kFp64}) {
    NamedTensors tensors = layer.Tensors(kFp32, dtype);
    for (Tensor* weight : {&tensors.at("weight"), &tensors.at("bias")}) {
      const Buffer file = AllocateBuffer(weight->bytes().size() + 1);
      std::ranges::copy(weight->bytes(), file.get() + 1);
      *weight = Tensor(weight->spec(), Buffer(file, file.get() + 1));
    }
    EXPECT_TRUE(FollowsFormula(runner, layer, tensors));
  }
}

// Callers that share a oneDNN scratchpad get wrong numbers, as do weights packed for another
// length.
TEST(ConvTranspose1d, OneModuleServesManyCallersAndLengthsAtOnce) {
  const Layer first = {.inputs = 64, .outputs = 8, .taps = 4, .stride = 2, .padding = 1};
  const NamedTensors weights = first.Tensors();
  const auto module = Must(Module::Create(ParseOp(first.Op()), {weights[1], weights[2]}));
  OpRunner shared;
  std::vector<std::jthread> callers;
  for (const int64_t frames : {1, 40, 256, 257, 300, 520}) {
    callers.emplace_back([&, frames] {
      Layer layer = first;
      layer.frames = frames;
      const NamedTensors tensors = layer.Tensors();
      const std::vector<double> expected = layer.Reference(tensors);
      for (int call = 0; call < 30; ++call) {
        NamedTensors outputs = {{"y", Tensor::Allocate({kFp32, layer.output_shape()})}};
        Context context{shared.buffers, shared.primitives};
        ASSERT_THAT(module->Run({tensors[0]}, outputs, context), IsOk());
        ASSERT_TRUE(IsClose(outputs.at("y"), expected, Tolerance(kFp32))) << layer.Describe();
      }
    });
  }
}

}  // namespace
}  // namespace kiln::test
