// Mode ACCURATE of quantized_batch_norm, and what both modes accept and refuse.

#include <algorithm>
#include <cstring>
#include <limits>
#include <random>
#include <string>
#include <thread>

#include "absl/strings/str_cat.h"
#include "core/ops/module.h"
#include "tests/core/ops/quantized/batch_norm_call.h"
#include "tests/support/status.h"

namespace kiln::test {
namespace {

using testing::HasSubstr;

constexpr std::array kInTypes = {DType::kUint8, DType::kInt8};
constexpr std::array kOutTypes = {"out_type: QINT32", "out_type: QUINT8", "out_type: QINT8"};
constexpr std::array kModes = {"mode: ACCURATE", "mode: TENSORFLOW"};
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Whether the result is as near the exact one as promised. Only a range that the caller chose may
// make it saturate.
testing::AssertionResult IsAccurate(const BatchNormCall& call, OpRunner& runner,
                                    const std::string& attributes) {
  const Quantized result = Result(Must(call.Run(runner, attributes)));
  const double span = result.step() * (result.count() - 1);
  const double bound = result.codes.dtype() == DType::kInt32 ? 1e-6 * span : 0.51 * result.step();
  const bool saturates = attributes.find("output_min") != std::string::npos;
  const double low = saturates ? result.base() : -kInfinity;
  const double high = saturates ? low + span : kInfinity;
  const std::vector<double> actual = result.Values();
  const std::vector<double> exact = call.Exact();
  for (size_t i = 0; i < exact.size(); ++i) {
    if (std::abs(actual[i] - std::clamp(exact[i], low, high)) <= bound) continue;
    return testing::AssertionFailure()
           << call.Op(attributes) << " on " << absl::StrCat(call.t.codes.spec()) << ": element "
           << i << " is " << actual[i] << ", not within " << bound << " of " << exact[i];
  }
  return testing::AssertionSuccess();
}

TEST(AccurateMode, HoldsItsBoundForEveryTypeAndShape) {
  OpRunner runner;
  std::mt19937 random(1);
  for (const int64_t depth : {1, 2, 3, 7, 16, 17, 63, 64, 67, 256, 1000, 4099}) {
    for (const DType type : kInTypes) {
      for (const char* out_type : kOutTypes) {
        const int64_t rows = 1 + random() % (5000 / depth + 2);
        BatchNormCall call({1, rows, 1, depth}, type, random());
        call.scale = random() % 2 == 0;
        ASSERT_TRUE(IsAccurate(call, runner, out_type));
      }
    }
  }
}

TEST(AccurateMode, HoldsItsBoundAcrossBlocksAndThreads) {
  OpRunner runner;
  runner.threads = 2;
  EXPECT_TRUE(IsAccurate(BatchNormCall({3, 53, 53, 67}), runner, "out_type: QINT32"));
  EXPECT_TRUE(
      IsAccurate(BatchNormCall({1, 509, 509, 3}, DType::kInt8), runner, "out_type: QUINT8"));
}

// The loop takes 64 elements at a time.
TEST(AccurateMode, HoldsItsBoundWhereverTheTensorEnds) {
  OpRunner runner;
  for (const int64_t rows : {1, 21, 22, 43, 64, 65}) {
    for (const char* out_type : kOutTypes) {
      EXPECT_TRUE(IsAccurate(BatchNormCall({rows, 1, 1, 3}), runner, out_type));
    }
  }
}

// Ranges of any size, however far from 0, and variances down to 0.
BatchNormCall HardCall(std::mt19937& random) {
  const auto power = [&](double low, double high) {
    return std::pow(10, std::uniform_real_distribution(low, high)(random));
  };
  const int64_t depth = std::array{1, 2, 5}[random() % 3];
  BatchNormCall call({1, 1, 256, depth}, kInTypes[random() % 2], random());
  for (int64_t i = 0; uint8_t& code : call.t.codes.mutable_values<uint8_t>()) code = i++ / depth;
  for (Quantized* part : call.parts()) {
    const double size = power(-6, 6);
    const double width = random() % 8 == 0 ? 0 : size * power(-4, 0.3);
    part->min = random() % 2 == 0 ? size : -size;
    part->max = part->min + width;
  }
  if (random() % 2 == 0) std::tie(call.m.min, call.m.max) = std::pair(call.t.min, call.t.max);
  call.v.min = 0;
  call.v.max = random() % 4 == 0 ? 0 : power(-8, 8);
  call.epsilon = power(-12, -2);
  call.scale = random() % 2 == 0;
  return call;
}

TEST(AccurateMode, HoldsItsBoundForHardParameters) {
  OpRunner runner;
  std::mt19937 random(2);
  for (int i = 0; i < 600; ++i) ASSERT_TRUE(IsAccurate(HardCall(random), runner, kOutTypes[i % 3]));
}

// A range much narrower than the results makes the map from codes to codes steep.
TEST(AccurateMode, HoldsItsBoundAndSaturatesInAChosenRange) {
  OpRunner runner;
  std::mt19937 random(3);
  std::uniform_real_distribution<double> unit;
  for (int i = 0; i < 900; ++i) {
    const BatchNormCall call = HardCall(random);
    const std::vector<double> exact = call.Exact();
    const auto [low, high] = std::ranges::minmax(exact);
    const double width = (high - low) * std::pow(10, 0.5 - 5 * unit(random));
    const double min = exact[random() % exact.size()] - width * unit(random);
    ASSERT_TRUE(IsAccurate(call, runner,
                           absl::StrFormat("%s output_min: %.9g output_max: %.9g", kOutTypes[i % 3],
                                           min, min + width)));
  }
}

TEST(AccurateMode, ReturnsTheChosenRange) {
  OpRunner runner;
  const Quantized result = Result(Must(
      BatchNormCall({1, 2, 2, 8}).Run(runner, "out_type: QUINT8 output_min: -1 output_max: 6")));
  EXPECT_EQ(result.min, -1);
  EXPECT_EQ(result.max, 6);
}

TEST(AccurateMode, WastesLittleOfItsRange) {
  BatchNormCall call({1, 1, 2, 64});
  const auto codes = call.t.codes.mutable_values<uint8_t>();
  std::ranges::fill(codes.first(64), 0);
  std::ranges::fill(codes.last(64), 255);
  OpRunner runner;
  const auto [low, high] =
      std::ranges::minmax(Doubles(Result(Must(call.Run(runner, "out_type: QUINT8"))).codes));
  EXPECT_GE(high - low, 253);
  const auto [least, most] = std::ranges::minmax(Doubles(Result(Must(call.Run(runner))).codes));
  EXPECT_GE(std::max(-least, most), 0.999 * INT32_MAX);
}

TEST(AccurateMode, GivesEightBitsTheRangeOfTheirOwnValues) {
  OpRunner runner;
  std::mt19937 random(4);
  for (const int64_t depth : {1, 3, 64, 67, 1025}) {
    for (const int64_t rows : {1, 2, 17, 1100}) {
      const DType type = kInTypes[random() % 2];
      BatchNormCall call({1, rows, 1, depth}, type, random());
      // Few of the codes occur, and the last of all stands out.
      const auto codes = call.t.codes.mutable_values<uint8_t>();
      for (uint8_t& code : codes) code = code % 32 + (type == DType::kInt8 ? -16 : 112);
      codes.back() = 60;
      const auto [low, high] = std::ranges::minmax(call.Exact());
      const char* out_type = kOutTypes[1 + random() % 2];
      const Quantized result = Result(Must(call.Run(runner, out_type)));
      EXPECT_FLOAT_EQ(result.min, std::min(low, 0.0)) << depth << " " << rows;
      // Results that are nearly equal and negative get a wider range.
      if (high - low > -low / 64) {
        EXPECT_FLOAT_EQ(result.max, high) << depth << " " << rows;
      }
      EXPECT_TRUE(IsAccurate(call, runner, out_type));
    }
  }
}

// The first channel has no variance, and is at its mean throughout.
TEST(AccurateMode, DeadChannelCostsTheOthersNoPrecision) {
  OpRunner runner;
  for (const float epsilon : {1e-5F, 1e-7F, 1e-9F, 1e-12F, 1e-30F}) {
    BatchNormCall call({1, 1, 100, 2});
    call.epsilon = epsilon;
    call.t.min = call.m.min = -4;
    call.t.max = call.m.max = 3.96875;
    call.m.codes = MakeTensor(DType::kUint8, {2}, {128, 140});
    call.v = {MakeTensor(DType::kUint8, {2}, {0, 255}), 0, 1};
    call.scale = false;
    for (int i = 0; i < 200; i += 2) call.t.codes.mutable_values<uint8_t>()[i] = 128;
    for (const char* out_type : kOutTypes) {
      const Quantized result = Result(Must(call.Run(runner, out_type)));
      const double bound = result.codes.dtype() == DType::kInt32 ? 2e-3 : 2e-2;
      EXPECT_THAT(result.Values(), testing::Pointwise(testing::DoubleNear(bound), call.Exact()))
          << out_type << " " << epsilon;
    }
  }
}

TEST(AccurateMode, GivesARowTheSameResultInAnyBatchIfItsRangeIsFixed) {
  OpRunner runner;
  for (const int64_t depth : {3, 67}) {
    for (const char* out_type : {kOutTypes[0], "out_type: QUINT8 output_min: -9 output_max: 9",
                                 "out_type: QINT8 output_min: -9 output_max: 9"}) {
      BatchNormCall call({37, 1, 1, depth});
      const std::vector<double> all = Result(Must(call.Run(runner, out_type))).Values();
      const Tensor batch = call.t.codes;
      for (int64_t row = 0; row < 37; ++row) {
        call.t.codes =
            Tensor::CopyOf({DType::kUint8, {1, 1, 1, depth}}, &batch.bytes()[row * depth]);
        ASSERT_THAT(Result(Must(call.Run(runner, out_type))).Values(),
                    testing::ElementsAreArray(&all[row * depth], depth));
      }
    }
  }
}

// An INT32 result of 16 MiB is streamed past the caches.
TEST(AccurateMode, GivesEachRowOfALargeTensorWhatItGetsAlone) {
  constexpr int64_t kCopies = 1'700;
  BatchNormCall call({1, 1, 37, 67});
  OpRunner runner;
  const Tensor alone = Result(Must(call.Run(runner))).codes;
  const Tensor piece = call.t.codes;
  call.t.codes = Tensor::Allocate({DType::kUint8, {kCopies, 1, 37, 67}});
  for (int64_t i = 0; i < kCopies; ++i) {
    std::ranges::copy(piece.bytes(), &call.t.codes.mutable_bytes()[i * piece.elements()]);
  }
  const Tensor all = Result(Must(call.Run(runner))).codes;
  for (int64_t i = 0; i < kCopies; ++i) {
    ASSERT_TRUE(
        std::ranges::equal(all.values<int32_t>().subspan(i * piece.elements(), piece.elements()),
                           alone.values<int32_t>()))
        << i;
  }
}

TEST(QuantizedBatchNorm, GivesAnEmptyResultForAnEmptyTensor) {
  OpRunner runner;
  for (const char* mode : kModes) {
    const Quantized usual = Result(Must(BatchNormCall({1, 2, 2, 4}).Run(runner, mode)));
    BatchNormCall call({1, 2, 2, 4});
    call.t.codes = Tensor::Allocate({DType::kUint8, {0, 2, 2, 4}});
    const Quantized empty = Result(Must(call.Run(runner, mode)));
    EXPECT_EQ(empty.codes.spec(), (TensorSpec{DType::kInt32, {0, 2, 2, 4}}));
    EXPECT_EQ(empty.max, usual.max);
    EXPECT_EQ(Result(Must(BatchNormCall({1, 2, 2, 0}).Run(runner, mode))).codes.elements(), 0);
  }
}

TEST(QuantizedBatchNorm, OneModuleServesManyCallersAtOnce) {
  for (const char* mode : kModes) {
    const BatchNormCall first({1, 1, 1, 67});
    NamedTensors weights;
    for (const auto& [name, tensor] : first.Tensors()) {
      if (!name.starts_with('t')) weights.Add(name, tensor);
    }
    const auto module = Must(Module::Create(ParseOp(first.Op(mode)), weights));
    OpRunner shared;
    std::vector<std::jthread> callers;
    for (int caller = 1; caller <= 6; ++caller) {
      callers.emplace_back([&, caller] {
        BatchNormCall call = first;
        call.t = {BatchNormCall({1, 1, 512 + caller, 67}, DType::kUint8, caller).t.codes, -1,
                  static_cast<float>(caller)};
        const NamedTensors all = call.Tensors();
        OpRunner alone;
        NamedTensors outputs = Must(call.Run(alone, mode));
        const auto result = outputs.at("result").mutable_values<int32_t>();
        const std::vector<int32_t> expected(result.begin(), result.end());
        for (int i = 0; i < 200; ++i) {
          std::memset(result.data(), 0, result.size_bytes());
          Context context{shared.buffers, shared.primitives};
          ASSERT_THAT(module->Run({all[0], all[1], all[2]}, outputs, context), IsOk());
          ASSERT_EQ(std::memcmp(result.data(), expected.data(), result.size_bytes()), 0) << mode;
        }
      });
    }
  }
}

TEST(QuantizedBatchNorm, InfersWhatItCanOfUnknownSizes) {
  const BatchNormCall call({1, 1, 1, 4});
  const auto module = Must(Module::Create(ParseOp(call.Op())));
  NamedSpecs specs;
  for (const auto& [name, tensor] : call.Tensors()) specs.Add(name, tensor.spec());
  specs.at("t").shape = {kUnknownSize, 7, kUnknownSize, kUnknownSize};
  specs.at("t_min").shape = {kUnknownSize};
  EXPECT_EQ(Must(module->Infer(specs, {})).outputs.at("result").shape,
            (Shape{kUnknownSize, 7, kUnknownSize, 4}));
  specs.at("beta").shape = {5};
  EXPECT_THAT(module->Infer(specs, {}), IsInvalid("beta has 5", "m [4]"));
  for (const char* name : {"m", "v", "beta", "gamma"}) specs.at(name).shape = {kUnknownSize};
  EXPECT_EQ(Must(module->Infer(specs, {})).outputs.at("result").shape.back(), kUnknownSize);
}

// The pool keeps what a run has borrowed, rounded up by at most a quarter.
TEST(QuantizedBatchNorm, StaysWithinTheScratchThatItOutlines) {
  for (const char* attributes : {kModes[0], kModes[1], "output_min: 0 output_max: 0.001"}) {
    BatchNormCall call({1, 1, 2, 100'003});
    call.t.max = 1000;
    NamedSpecs specs;
    for (const auto& [name, tensor] : call.Tensors()) specs.Add(name, tensor.spec());
    const Outline outline =
        Must(Must(Module::Create(ParseOp(call.Op(attributes))))->Infer(specs, {}));
    OpRunner runner;
    Must(call.Run(runner, attributes));
    EXPECT_GT(runner.buffers.idle_bytes(), 0);
    EXPECT_LE(runner.buffers.idle_bytes(),
              1.25 * (outline.scratch_bytes + outline.scratch_bytes_per_thread));
  }
}

TEST(QuantizedBatchNorm, RunsOnlyOnTheCpu) {
  OpRunner runner;
  const auto run = [&](const char* device) {
    return BatchNormCall({1, 1, 1, 2})
        .Run(runner, absl::StrCat("target_device_name: '", device, "'"));
  };
  for (const char* device : {"", "CPU", "cpu", "CPU:0", "/cpu:0", "/CPU:1", "/device:CPU:*",
                             "/job:localhost/replica:0/task:0/device:CPU:0"}) {
    EXPECT_THAT(run(device), IsOk());
  }
  for (const char* device :
       {"GPU", "/gpu:0", "/job:a/device:TPU:0", "/device:XLA_CPU:0", "cpu:x", "cpus"}) {
    EXPECT_THAT(run(device), Fails(absl::StatusCode::kUnimplemented, device));
  }
}

TEST(QuantizedBatchNorm, RefusesBadAttributes) {
  const BatchNormCall call({1, 1, 1, 2});
  const auto with = [&](const char* attributes) { return call.Op(attributes); };
  const std::pair<std::string, const char*> cases[] = {
      {"quantized_batch_norm { variance_epsilon: 0 }", "scale_after_normalization is required"},
      {"quantized_batch_norm { scale_after_normalization: false }", "variance_epsilon is required"},
      {"quantized_batch_norm { variance_epsilon: nan }", "variance_epsilon must be finite"},
      {with("output_min: 0"), "output_min is given without output_max"},
      {with("output_min: 2 output_max: 1"), "output_min 2 is above output_max 1"},
      {with("output_min: 0 output_max: inf"), "output_max inf is not finite"},
      {with("mode: TENSORFLOW out_type: QUINT8"), "only QINT32, not QUINT8"},
      {with("mode: TENSORFLOW output_min: 0 output_max: 1"), "need mode ACCURATE"},
  };
  OpRunner runner;
  for (const auto& [op, message] : cases) {
    EXPECT_THAT(runner.Run(op, call.Tensors()), IsInvalid(message));
  }
}

TEST(QuantizedBatchNorm, RefusesBadTensors) {
  const auto zeros = [](DType type, const Shape& shape) {
    return MakeTensor(type, shape, std::vector<double>(TensorSpec{type, shape}.elements()));
  };
  const std::tuple<const char*, Tensor, const char*> cases[] = {
      {"t", zeros(DType::kFp32, {1, 1, 1, 2}), "t must be UINT8"},
      {"t", zeros(DType::kUint8, {4, 2}), "t must have rank 4, as [N, H, W, C], not [4, 2]"},
      {"t", zeros(DType::kUint8, {}), "t must have rank 4"},
      {"m", zeros(DType::kInt8, {2}), "m must be UINT8 as t is, not INT8"},
      {"v", zeros(DType::kUint8, {1, 2}), "v must have rank 1"},
      {"gamma", zeros(DType::kUint8, {3}), "gamma has 3 elements, but the last axis of t"},
      {"t_min", zeros(DType::kFp32, {2}), "t_min must be one float, not FP32 [2]"},
      {"v_max", zeros(DType::kFp32, {0}), "v_max must be one float"},
      {"m_max", zeros(DType::kInt32, {}), "m_max must be one float"},
      {"t_min", Scalar(7), "t_min 7 is above t_max 6"},
      {"beta_max", Scalar(-2), "beta_min -1 is above beta_max -2"},
      {"t_max", Scalar(kInfinity), "t_max inf is not finite"},
      {"gamma_min", Scalar(std::nan("")), "gamma_min nan"},
      {"v_min", Scalar(-1000), "variance plus epsilon must be above 0, but v["},
  };
  const BatchNormCall call({1, 1, 1, 2});
  OpRunner runner;
  for (const char* mode : kModes) {
    for (const auto& [name, tensor, message] : cases) {
      NamedTensors tensors = call.Tensors();
      tensors.at(name) = tensor;
      EXPECT_THAT(runner.Run(call.Op(mode), tensors), IsInvalid(message));
    }
  }
  EXPECT_THAT(BatchNormCall({1, 1, 1, 2}, DType::kInt8).Run(runner, "mode: TENSORFLOW"),
              IsInvalid("t must be UINT8, not INT8"));
  runner.limits.normalized_length = 1;
  EXPECT_THAT(call.Run(runner),
              Fails(absl::StatusCode::kResourceExhausted, "--max-normalized-length is 1"));
}

TEST(QuantizedBatchNorm, RefusesWhatHasNoFiniteResult) {
  OpRunner runner;
  BatchNormCall flat({1, 1, 1, 2});
  flat.v.min = flat.v.max = flat.epsilon = 0;
  BatchNormCall wide({1, 1, 1, 2});
  wide.t = {wide.t.codes, -3e38, 3e38};
  for (const char* mode : kModes) {
    EXPECT_THAT(flat.Run(runner, mode), IsInvalid("v[0] stands for 0"));
    EXPECT_THAT(wide.Run(runner, mode), IsInvalid("t_min -3e+38", "too wide for FP32"));
  }
  wide.t = {wide.t.codes, -1e30, 1e30};
  wide.gamma.max = 1e30;
  EXPECT_THAT(wide.Run(runner), IsInvalid("choose a range with output_min and output_max"));
  EXPECT_TRUE(IsAccurate(wide, runner, "output_min: -1 output_max: 1"));
}

TEST(QuantizedBatchNorm, TakesRangesOfAnyFloatTypeAndRank) {
  const BatchNormCall call({1, 2, 2, 4});
  NamedTensors tensors = call.Tensors();
  tensors.at("t_min") = MakeTensor(DType::kFp64, {1, 1}, {call.t.min});
  tensors.at("v_max") = MakeTensor(DType::kFp16, {1}, {call.v.max});
  OpRunner runner;
  EXPECT_EQ(Result(Must(runner.Run(call.Op(), tensors))).Values(),
            Result(Must(call.Run(runner))).Values());
}

}  // namespace
}  // namespace kiln::test
