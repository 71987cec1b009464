#include "core/ops/module.h"

#include <gtest/gtest.h>

#include <memory>
#include <thread>
#include <vector>

#include "core/ops/registry.h"
#include "tests/support/ops.h"
#include "tests/support/status.h"

namespace kiln::test {
namespace {

using enum absl::StatusCode;

TEST(TableTest, EveryOpOfTheProtocolHasADefinitionUnderItsName) {
  const auto& kinds = *v1::Op::descriptor();
  for (int i = 0; i < kinds.field_count(); ++i) {
    v1::Op op;
    v1::Op::GetReflection()->MutableMessage(&op, kinds.field(i));
    EXPECT_EQ(OpName(op), kinds.field(i)->name());
    const Ports ports = Must(FindOp(op))->ports(op);
    EXPECT_FALSE(ports.at(0).weight || ports.at(0).optional) << OpName(op);
  }
}

TEST(TableTest, EmptyOpIsRefused) {
  EXPECT_THAT(FindOp({}), IsInvalid("no op"));
  EXPECT_EQ(OpName({}), "");
}

TEST(TableTest, WhatOnlyANewerKilnKnowsIsUnimplemented) {
  v1::Op kind;
  v1::Op::GetReflection()->MutableUnknownFields(&kind)->AddLengthDelimited(900, "");
  EXPECT_THAT(FindOp(kind), Fails(kUnimplemented, "field 900 of kiln.v1.Op"));

  v1::Op attribute;
  v1::LayerNorm::GetReflection()
      ->MutableUnknownFields(attribute.mutable_layer_norm())
      ->AddVarint(901, 1);
  EXPECT_THAT(FindOp(attribute), Fails(kUnimplemented, "field 901 of kiln.v1.LayerNorm"));

  EXPECT_THAT(FindOp(ParseOp("layer_norm { prop_kind: 77 }")),
              Fails(kUnimplemented, "value 77", "prop_kind"));
}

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
