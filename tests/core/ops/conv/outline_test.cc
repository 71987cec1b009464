// What conv_transpose1d accepts, and what it compiles and allocates.

#include <limits>

#include "core/ops/module.h"
#include "core/ops/registry.h"
#include "tests/core/ops/conv/layer.h"
#include "tests/support/ops.h"
#include "tests/support/status.h"

namespace kiln::test {
namespace {

using enum DType;
using testing::Each;
using testing::HasSubstr;

using testing::Not;

constexpr int64_t kAny = kUnknownSize;

std::string Op(const std::string& attributes) { return "conv_transpose1d {" + attributes + "}"; }

struct Call {
  std::string attributes;
  TensorSpec x = {kFp32, {1, 4, 5}};
  TensorSpec weight = {kFp32, {4, 3, 2}};
  std::optional<TensorSpec> bias;

  absl::StatusOr<Outline> Infer() const {
    NamedSpecs specs = {{"x", x}, {"weight", weight}};
    if (bias) specs.Add("bias", *bias);
    return Must(Module::Create(ParseOp(Op(attributes))))->Infer(specs, {});
  }
};

TEST(ConvTranspose1d, SaysWhatIsWrongFromShapesAlone) {
  const std::string huge = std::to_string(std::numeric_limits<int64_t>::max());
  const std::pair<Call, const char*> refusals[] = {
      {{"stride: 0"}, "stride must be at least 1, but is 0"},
      {{"dilation: 0"}, "dilation must be at least 1, but is 0"},
      {{"groups: 0"}, "groups must be at least 1, but is 0"},
      {{"stride: -2"}, "stride must be at least 1, but is -2"},
      {{"padding: -1"}, "padding must be at least 0, but is -1"},
      {{"padding_out: -1"}, "padding_out must be at least 0, but is -1"},
      {{"groups: 3"}, "groups is 3, which does not divide the 4 channels"},
      {{"groups: 3", {kFp32, {kAny, kAny, kAny}}}, "does not divide the 4 channels"},
      {{"padding: 4"}, "the output length is negative"},
      {{"padding: " + huge}, "the output length is negative"},
      {{"stride: " + huge}, "the output length overflows"},
      {{"dilation: " + huge}, "the output length overflows"},
      {{"padding_out: " + huge}, "the output length overflows"},
      {{"stride: " + huge + " padding: " + huge, {kFp32, {1, 4, 3}}}, "length overflows"},
      {{"stride: 100000000000000"}, "the size of y"},
      {{"stride: 100000000000000", {kFp32, {kAny, 4, 5}}}, "the size of y"},
      {{"groups: " + huge, {kFp32, {1, 0, 5}}, {kFp32, {0, 3, 2}}}, "output channels"},
      {{.x = {kFp32, {4, 5}}}, "[batch, channels, length], but is FP32 [4, 5]"},
      {{.x = {kFp64, {1, 4, 5}}}, "x must be FP32, BF16 or FP16"},
      {{.x = {kInt32, {1, 4, 5}}}, "x must be FP32, BF16 or FP16"},
      {{.weight = {kInt8, {4, 3, 2}}}, "weight must be floats"},
      {{.weight = {kFp32, {4, 3}}}, "but is FP32 [4, 3]"},
      {{.weight = {kFp32, {3, 4, 2}}}, "has 4 channels, but weight [3, 4, 2] takes 3"},
      {{.weight = {kFp32, {4, 3, 0}}}, "the kernel size must be at least 1"},
      {{.bias = TensorSpec{kFp32, {1, 3}}}, "bias must be floats [channels out]"},
      {{.bias = TensorSpec{kInt32, {3}}}, "bias must be floats [channels out]"},
      {{.attributes = "groups: 2", .bias = TensorSpec{kFp32, {3}}}, "groups 2 makes 6 channels"},
      {{.attributes = "bias: false", .bias = TensorSpec{kFp32, {3}}}, "it takes x"},
      {{.x = {kFp32, {0, 0, 1}}, .weight = {kFp32, {0, int64_t{1} << 31, 1}}},
       "makes 2147483648 channels, but may make at most 1048576"},
  };
  for (const auto& [call, message] : refusals) {
    EXPECT_THAT(call.Infer().status(), IsInvalid("conv_transpose1d: ", message));
  }
}

TEST(ConvTranspose1d, InfersEverySizeThatCanBeKnown) {
  const std::pair<Call, TensorSpec> cases[] = {
      {{"stride: 2 groups: 2", {kBf16, {kAny, 4, 5}}}, {kBf16, {kAny, 6, 10}}},
      {{"padding: 100", {kFp32, {2, kAny, kAny}}}, {kFp32, {2, 3, kAny}}},
      {{.weight = {kFp64, {kAny, kAny, kAny}}, .bias = TensorSpec{kFp32, {kAny}}},
       {kFp32, {1, kAny, kAny}}},
      // The caller refuses this by its output limit, with nothing allocated yet.
      {{"stride: 1000000000"}, {kFp32, {1, 3, 4'000'000'002}}},
  };
  for (const auto& [call, y] : cases) {
    EXPECT_EQ(Must(call.Infer()).outputs.at("y"), y) << call.attributes;
  }
}

TEST(ConvTranspose1d, OptionsAreEqualIfTheyMeanTheSame) {
  const auto key = [](const std::string& attributes) {
    v1::Op op = ParseOp(Op(attributes));
    Must(FindOp(op))->fill_defaults(op);
    return op.SerializeAsString();
  };
  EXPECT_EQ(key(""), key("stride: 1 padding: 0 padding_out: 0 dilation: 1 groups: 1 bias: true"));
  EXPECT_EQ(key("stride: 2"), key("groups: 1 stride: 2"));
  for (const char* other : {"stride: 2", "stride: 0", "padding: 1", "padding_out: 1", "dilation: 2",
                            "groups: 2", "bias: false"}) {
    EXPECT_NE(key(""), key(other)) << other;
  }
}

constexpr Layer kCommonLayers[] = {
    // HiFi-GAN V1.
    {.inputs = 512, .outputs = 256, .taps = 16, .frames = 70, .stride = 8, .padding = 4},
    {.inputs = 256, .outputs = 128, .taps = 16, .frames = 300, .stride = 8, .padding = 4},
    {.inputs = 128, .outputs = 64, .taps = 4, .frames = 500, .stride = 2, .padding = 1},
    {.inputs = 64, .outputs = 32, .taps = 4, .frames = 1000, .stride = 2, .padding = 1},
    // Conv-TasNet's decoder.
    {.inputs = 512, .taps = 16, .frames = 300, .stride = 8},
    // The kinds for which oneDNN's deconvolution has no kernel of its own.
    {.groups = 96, .taps = 12, .frames = 300, .stride = 2},
    {.groups = 3, .inputs = 5, .outputs = 7, .taps = 3, .frames = 50, .stride = 2},
    {.inputs = 32, .outputs = 32, .taps = 3, .frames = 50, .stride = 2, .dilation = 3},
};

NamedTensors Zeros(const Layer& layer, DType dtype) {
  NamedTensors tensors = {
      {"x", Tensor::Allocate({dtype, {layer.batch, layer.groups * layer.inputs, layer.frames}})},
      {"weight",
       Tensor::Allocate({dtype, {layer.groups * layer.inputs, layer.outputs, layer.taps}})}};
  for (auto& [name, tensor] : tensors) {
    std::fill_n(tensor.buffer().get(), tensor.bytes().size(), std::byte{0});
  }
  return tensors;
}

TEST(ConvTranspose1d, CommonLayersAvoidReferenceImplementations) {
  size_t primitives = 0;
  for (const Layer& layer : kCommonLayers) {
    OpRunner runner;
    for (const DType dtype : {kFp32, kBf16, kFp16})
      Must(runner.Run(layer.Op(), Zeros(layer, dtype)));
    primitives += runner.implementations.size();
    EXPECT_THAT(runner.implementations, Each(Not(HasSubstr("ref")))) << layer.Describe();
  }
  EXPECT_GT(primitives, 0);
}

TEST(ConvTranspose1d, AllocatesNoMoreThanItOutlines) {
  for (const Layer& layer : kCommonLayers) {
    const NamedTensors tensors = Zeros(layer, kBf16);
    const auto module = Must(Module::Create(ParseOp(layer.Op())));
    const Outline outline = Must(module->Infer(
        {{"x", tensors.at("x").spec()}, {"weight", tensors.at("weight").spec()}}, {}));
    OpRunner runner;
    Must(runner.Run(layer.Op(), tensors));
    // The pool now holds each large buffer that the run took, rounded up by at most a quarter.
    EXPECT_LE(runner.buffers.idle_bytes() * 4 / 5,
              outline.prepared_bytes + outline.scratch_bytes + outline.scratch_bytes_per_thread)
        << layer.Describe();
  }
}

TEST(ConvTranspose1d, StopsPartWayWhenNobodyWantsIt) {
  const Layer layer = {.taps = 1000, .frames = 100'000};
  OpRunner runner;
  int asked = 0;
  runner.proceed = [&] { return ++asked <= 3 ? absl::OkStatus() : absl::CancelledError("gone"); };
  EXPECT_THAT(runner.Run(layer.Op(), Zeros(layer, kFp32)),
              Fails(absl::StatusCode::kCancelled, "gone"));
  EXPECT_EQ(asked, 4);
}

TEST(ConvTranspose1d, NewLengthsBatchesAndStridesCompileNothing) {
  Layer layer = {.inputs = 7, .outputs = 9, .taps = 4};
  OpRunner runner;
  for (layer.frames = 16; layer.frames <= 256; layer.frames += 16) {
    Must(runner.Run(layer.Op(), Zeros(layer, kFp32)));
  }
  const size_t warm = runner.primitives.bytes();
  for (layer.frames = 1; layer.frames < 3000; layer.frames += 37) {
    layer.batch = layer.frames % 5 + 1;
    layer.stride = layer.frames % 7 + 1;
    Must(runner.Run(layer.Op(), Zeros(layer, kFp32)));
  }
  EXPECT_EQ(runner.primitives.bytes(), warm);
}

}  // namespace
}  // namespace kiln::test
