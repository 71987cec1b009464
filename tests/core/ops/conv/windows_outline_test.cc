// What conv1d, conv2d and the pools accept, and what they compile and allocate.

#include <cstring>
#include <utility>

#include "core/ops/module.h"
#include "core/ops/registry.h"
#include "tests/support/ops.h"
#include "tests/support/status.h"

namespace kiln::test {
namespace {

using enum DType;

struct Shapes {
  std::string op;
  Shape x = {1, 4, 5, 6};
  // None if empty.
  Shape weight = {};

  NamedSpecs specs() const {
    NamedSpecs specs = {{"x", {kFp32, x}}};
    if (!weight.empty()) specs.Add("weight", {kFp32, weight});
    return specs;
  }
  absl::StatusOr<Outline> Infer() const {
    return Must(Module::Create(ParseOp(op)))->Infer(specs(), {});
  }
  absl::Status RunOnZeros(OpRunner& runner) const {
    NamedTensors tensors;
    for (const auto& [name, spec] : specs()) {
      tensors.Add(name, Tensor::Allocate(spec));
      std::memset(tensors.at(name).buffer().get(), 0, spec.bytes());
    }
    return runner.Run(op, tensors).status();
  }
};

TEST(Windows, SayWhatIsWrongFromShapesAlone) {
  const Shape x = {1, 4, 5, 6};
  const Shape weight = {6, 4, 3, 3};
  const std::pair<Shapes, const char*> refusals[] = {
      {{"conv2d { stride: 0 }", x, weight}, "stride must be at least 1, but is 0"},
      {{"conv2d { dilation: [1, 2, 3] }", x, weight}, "dilation must be one number or [height"},
      {{"conv2d { padding: -1 }", x, weight}, "padding must be at least 0, but is -1"},
      {{"conv2d { padding: [1, 1, 1] }", x, weight}, "[top, left, bottom, right], but is [1, 1"},
      {{"conv2d { padding: 2000000000 }", x, weight}, "padding must be at most 1073741824"},
      {{"conv2d { padding: 1000000000 }", x, weight}, "the size of y"},
      {{"conv2d { padding: 1 padding_same: true }", x, weight}, "not both"},
      {{"conv2d { groups: 0 }", x, weight}, "groups must be at least 1, but is 0"},
      {{"conv2d { groups: 3 }", x, weight}, "does not divide the 4 channels of x"},
      {{"conv2d { groups: 4 }", x, weight}, "does not divide the 6 channels of y"},
      {{"conv2d { groups: 2 }", x, weight}, "takes 4 in each of 2 groups"},
      {{"conv2d { channels_last: true }", x, weight}, "has 6 channels, but weight"},
      {{"conv2d { kernel_size: [3, 2] }", x, weight}, "kernel_size is [3, 2], but weight is"},
      {{"conv2d { dilation: 3 }", x, weight}, "spans 7 cells, but the height of x"},
      {{"conv2d { fusion { precision: INT8 } }", x, weight}, "must be FP32 or BF16"},
      {{"conv2d { fusion { residual: true } }", x, weight}, "residual is missing"},
      {{"conv2d {}", x, {6, 4, 3}}, "weight must be floats [channels out"},
      {{"conv2d {}", x, {0, 4, 3, 3}}, "weight must not be empty"},
      {{"conv1d {}", x, {6, 4, 3}}, "[batch, channels, length], but is FP32 [1, 4, 5, 6]"},
      {{"conv1d { padding: [1, 1, 1, 1] }", {1, 4, 5}, {6, 4, 3}}, "or [left, right]"},
      {{"max_pool2d {}"}, "kernel_size is required"},
      {{"max_pool2d { kernel_size: 2 strides: 0 }"}, "strides must be at least 1"},
      {{"avg_pool2d { kernel_size: [1, 9] padding: 1 }"}, "width of x [1, 4, 5, 6] is 8 once"},
      {{"adaptive_avg_pool2d {}"}, "output_size is required"},
      {{"adaptive_avg_pool2d { output_size: 0 }"}, "output_size must be at least 1"},
      {{"adaptive_avg_pool2d { output_size: 1000000000 }"}, "the size of y"},
      {{"adaptive_avg_pool1d { output_size: 1 }", {1, 4, 0}}, "has no cells"},
  };
  for (const auto& [call, reason] : refusals) EXPECT_THAT(call.Infer(), IsInvalid(reason));

  const auto module = Must(Module::Create(ParseOp("conv2d { fusion { residual: true } }")));
  NamedSpecs specs = {{"x", {kFp32, x}}, {"weight", {kFp32, weight}}, {"residual", {kFp32, x}}};
  EXPECT_THAT(module->Infer(specs, {}), IsInvalid("must be like y, which is FP32 [1, 6, 3, 4]"));
  specs.Add("bias", {kFp32, {4}});
  EXPECT_THAT(module->Infer(specs, {}), IsInvalid("bias must be floats [channels out]"));
}

TEST(Windows, InferWhatTheyCanOfUnknownSizes) {
  const std::pair<Shapes, Shape> cases[] = {
      {{"conv2d { stride: 2 padding_same: true }", {-1, -1, 9, -1}, {6, 4, 3, 3}}, {-1, 6, 5, -1}},
      {{"conv2d { channels_last: true }", {2, 9, 9, 4}, {-1, 4, -1, 3}}, {2, -1, 7, -1}},
      // As in Burn, `Same` takes no account of dilation.
      {{"conv1d { padding_same: true dilation: 2 }", {1, 4, 9}, {6, 4, 3}}, {1, 6, 7}},
      {{"max_pool2d { kernel_size: 2 }", {-1, 3, -1, 9}}, {-1, 3, -1, 4}},
      {{"adaptive_avg_pool2d { output_size: [2, 3] }", {-1, -1, -1, -1}}, {-1, -1, 2, 3}},
  };
  for (const auto& [call, y] : cases) EXPECT_EQ(Must(call.Infer()).outputs.at("y").shape, y);
}

TEST(Conv, FillsDefaultsSoThatEqualOptionsAreEqual) {
  const auto filled = [](const char* text) {
    v1::Op op = ParseOp(text);
    Must(FindOp(op))->fill_defaults(op);
    return op.SerializeAsString();
  };
  EXPECT_EQ(filled("conv1d {}"), filled("conv1d { stride: 1 groups: 1 channels_last: false }"));
  EXPECT_EQ(filled("conv2d { stride: 2 }"), filled("conv2d { stride: [2, 2] dilation: 1 }"));
  EXPECT_NE(filled("conv2d { stride: 2 }"), filled("conv2d { stride: [2, 1] }"));
}

std::vector<Shapes> CommonConvolutions() {
  return {
      // ResNet.
      {"conv2d { stride: 2 padding: 3 }", {1, 3, 64, 64}, {64, 3, 7, 7}},
      {"conv2d { padding: 1 }", {1, 128, 28, 28}, {128, 128, 3, 3}},
      {"conv2d { stride: 2 padding: 1 }", {1, 128, 14, 14}, {256, 128, 3, 3}},
      {"conv2d { fusion { after { kind: RELU } } }", {1, 256, 7, 7}, {1024, 256, 1, 1}},
      // Burn's MNIST models, ResNeXt and wav2vec 2.0.
      {"conv2d { fusion { after { kind: GELU } } }", {2, 1, 28, 28}, {8, 1, 3, 3}},
      {"conv2d { groups: 32 padding: 1 }", {1, 128, 14, 14}, {128, 4, 3, 3}},
      {"conv1d { groups: 4 padding: 64 }", {1, 192, 50}, {192, 48, 128}},
      // HiFi-GAN.
      {"conv1d { padding: 25 dilation: 5 }", {1, 128, 300}, {128, 128, 11}},
      {"conv1d { padding: 3 fusion { after { kind: TANH } } }", {1, 32, 900}, {1, 32, 7}},
      {"conv_transpose1d { stride: 8 channels_last: true }", {1, 50, 128}, {128, 64, 16}},
  };
}

TEST(Conv, CommonLayersAvoidReferenceImplementationsAndKeepToTheirOutline) {
  size_t primitives = 0;
  for (const Shapes& call : CommonConvolutions()) {
    OpRunner runner;
    ASSERT_THAT(call.RunOnZeros(runner), IsOk());
    primitives += runner.implementations.size();
    EXPECT_THAT(runner.implementations, testing::Each(testing::Not(testing::HasSubstr("ref"))))
        << call.op;
    // The pool now holds each large buffer that the run took, rounded up by at most a quarter.
    const Outline outline = Must(call.Infer());
    EXPECT_LE(runner.buffers.idle_bytes() * 4 / 5,
              outline.scratch_bytes + outline.scratch_bytes_per_thread)
        << call.op;
  }
  EXPECT_GT(primitives, 0);
}

TEST(Conv, NewLengthsAndBatchesCompileNothing) {
  OpRunner runner;
  const auto run = [&](int64_t batch, int64_t length) {
    for (const Shapes& call : {Shapes{"conv1d {}", {batch, 8, length}, {8, 8, 1}},
                               Shapes{"conv2d { stride: 2 }", {batch, 72, 9, 9}, {72, 72, 3, 3}},
                               Shapes{"conv2d {}", {batch, 32, 6, 6}, {32, 32, 3, 3}}}) {
      ASSERT_THAT(call.RunOnZeros(runner), IsOk());
    }
  };
  for (int64_t length = 8; length <= 512; length *= 2) {
    run(1, length);
    run(1, length * 3 / 2);
  }
  const size_t warm = runner.primitives.bytes();
  for (int64_t length = 1; length < 4000; length += 137) run(length % 5 + 1, length);
  EXPECT_EQ(runner.primitives.bytes(), warm);
}

TEST(Windows, StopPartWayWhenNobodyWantsThem) {
  for (const Shapes& call : {Shapes{"conv1d {}", {1, 1, 10'000}, {1, 1, 1000}},
                             Shapes{"conv1d { groups: 2 }", {1, 2, 4000}, {2, 1, 1000}},
                             Shapes{"conv2d {}", {1, 32, 80, 80}, {128, 32, 3, 3}},
                             Shapes{"max_pool1d { kernel_size: 1000 stride: 1 }", {1, 1, 4000}}}) {
    OpRunner runner;
    int asked = 0;
    runner.proceed = [&] { return ++asked, absl::OkStatus(); };
    ASSERT_THAT(call.RunOnZeros(runner), IsOk());
    const int half = std::exchange(asked, 0) / 2;
    ASSERT_GT(half, 20) << call.op;
    runner.proceed = [&] {
      return ++asked < half ? absl::OkStatus() : absl::CancelledError("gone");
    };
    EXPECT_THAT(call.RunOnZeros(runner), Fails(absl::StatusCode::kCancelled, "gone"));
    EXPECT_EQ(asked, half) << call.op;
  }
}

}  // namespace
}  // namespace kiln::test
