#include "core/ops/module.h"

#include <gtest/gtest.h>

#include <memory>
#include <thread>
#include <vector>

#include "tests/support/ops.h"
#include "tests/support/status.h"

namespace kiln::test {
namespace {

using enum absl::StatusCode;

class ModuleTest : public testing::Test {
 protected:
  static Tensor Pair(double a, double b) { return MakeTensor(DType::kFp32, {2}, {a, b}); }

  static std::unique_ptr<Module> Norm(const NamedTensors& weights) {
    return Must(Module::Create(ParseOp("layer_norm { epsilon: 0 }"), weights));
  }

  // On an x that is normalized already.
  Tensor Output(const Module& module, NamedTensors inputs = {}) {
    inputs.Add("x", Pair(-1, 1));
    NamedTensors outputs = {{"y", Pair(0, 0)}};
    Context context{runner.buffers, runner.primitives};
    EXPECT_THAT(module.Run(inputs, outputs, context), IsOk());
    return outputs.at("y");
  }

  const TensorSpec pair{DType::kFp32, {2}};
  OpRunner runner;
};

TEST_F(ModuleTest, WrongSetsOfTensorsAreRefusedByName) {
  const auto module = Norm({{"gamma", Pair(2, 3)}});
  EXPECT_THAT(module->Infer({}, {}), IsInvalid("layer_norm: x is missing"));
  EXPECT_THAT(module->Infer({{"x", pair}, {"x", pair}}, {}), IsInvalid("x is sent twice"));
  EXPECT_THAT(module->Infer({{"x", pair}, {"gamma", pair}}, {}),
              IsInvalid("gamma is both sent and hosted"));
  EXPECT_THAT(module->Infer({{"x", pair}, {"be\nta", pair}}, {}),
              IsInvalid(R"(unknown tensor "be\x0ata")", "x, gamma, beta"));
  EXPECT_THAT(Module::Create(ParseOp("rms_norm {}"), {{"beta", Pair(0, 0)}}),
              IsInvalid("rms_norm: unknown tensor \"beta\""));
}

TEST_F(ModuleTest, SentWeightJoinsTheHostedOnesForThatCallAlone) {
  const auto module = Norm({{"gamma", Pair(2, 3)}});
  EXPECT_TRUE(IsClose(Output(*module, {{"beta", Pair(10, 20)}}), std::vector{8.0, 23.0}, 1e-6));
  EXPECT_TRUE(IsClose(Output(*module), std::vector{-2.0, 3.0}, 1e-6));
  EXPECT_TRUE(IsClose(Output(*module, {{"beta", Pair(1, 1)}}), std::vector{-1.0, 4.0}, 1e-6));
}

TEST_F(ModuleTest, PackingLetsGoOfTheOriginals) {
  const Tensor gamma = MakeTensor(DType::kFp16, {2}, {2, 3});
  const auto module = Norm({{"gamma", gamma}});
  Context context{runner.buffers, runner.primitives};
  ASSERT_THAT(module->Pack(context), IsOk());
  EXPECT_EQ(gamma.buffer().use_count(), 1);
  EXPECT_THAT(module->Infer({{"x", {DType::kFp32, {3}}}}, {}), IsInvalid("gamma has 2 elements"));
  EXPECT_TRUE(IsClose(Output(*module), std::vector{-2.0, 3.0}, 1e-6));
}

TEST_F(ModuleTest, ThreadsMayRaceToRunItFirst) {
  const auto module = Norm({{"gamma", Pair(2, 3)}});
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) {
    thread =
        std::jthread([&] { EXPECT_TRUE(IsClose(Output(*module), std::vector{-2.0, 3.0}, 1e-6)); });
  }
}

TEST_F(ModuleTest, ErrorOfARunNamesTheOp) {
  EXPECT_THAT(runner.Run("dequantize {}", {{"x", MakeTensor(DType::kUint8, {1}, {0})},
                                           {"x_min", MakeTensor(DType::kFp32, {}, {2})},
                                           {"x_max", MakeTensor(DType::kFp32, {}, {1})}}),
              IsInvalid("dequantize: ", "x_min"));
}

}  // namespace
}  // namespace kiln::test
