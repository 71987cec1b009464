// What the dense ops do that a caller cannot see: threads, buffers, primitives and deadlines.
// tests/e2e/ops/test_dense.py compares their numbers with references.

#include <string>

#include "absl/strings/str_cat.h"
#include "core/ops/dnnl/precision.h"
#include "core/ops/module.h"
#include "core/ops/registry.h"
#include "tests/support/ops.h"
#include "tests/support/status.h"

namespace kiln::test {
namespace {

using enum DType;
using testing::Each;
using testing::HasSubstr;
using testing::Not;

constexpr int64_t kAny = kUnknownSize;

Tensor Noise(Shape shape, uint32_t seed = 1) {
  return RandomTensor(kFp32, std::move(shape), seed, 0, 0.3);
}

NamedTensors LstmCall(int64_t batch, int64_t length, int64_t units) {
  return {{"x", Noise({batch, length, 5})},
          {"weight_ih_l0", Noise({4 * units, 5}, 2)},
          {"weight_hh_l0", Noise({4 * units, units}, 3)},
          {"weight_ih_l0_reverse", Noise({4 * units, 5}, 4)},
          {"weight_hh_l0_reverse", Noise({4 * units, units}, 5)}};
}

std::string FusedLinear(std::string_view precision) {
  return absl::StrCat(
      "linear { fusion { residual: true after { kind: GELU } precision: ", precision, "} }");
}

NamedTensors LinearCall(int64_t rows, int64_t inputs, int64_t outputs) {
  return {{"x", Noise({rows, inputs})},
          {"weight", Noise({inputs, outputs}, 2)},
          {"residual", Noise({rows, outputs}, 3)}};
}

using Call = std::pair<std::string, NamedTensors>;

// Each is ragged, and worth several threads.
std::vector<Call> LargeCalls() {
  return {
      {FusedLinear("FP32"), LinearCall(421, 401, 203)},
      {FusedLinear("INT8"), LinearCall(421, 401, 203)},
      {"attention { n_heads: 3 causal: true }", {{"query", Noise({2, 403, 3 * 57})}}},
      {"attention { n_heads: 4 n_kv_heads: 2 window: 170 rotary {} relative { buckets: CLAMPED } }",
       {{"query", Noise({2, 403, 8 * 18})},
        {"key_norm", Noise({18}, 2)},
        {"relative_query", Noise({90, 4 * 18}, 3)}}},
      {"bi_lstm { layout: PYTORCH }", LstmCall(53, 47, 37)}};
}

TEST(Dense, ThreadsAndOverwritingAnInputChangeNothing) {
  for (const auto& [op, tensors] : LargeCalls()) {
    OpRunner runner;
    const NamedTensors expected = Must(runner.Run(op, tensors));
    runner.in_place = true;
    for (const int threads : {2, 3, 7}) {
      runner.threads = threads;
      for (const auto& [name, actual] : Must(runner.Run(op, tensors))) {
        EXPECT_TRUE(IsClose(actual, Doubles(expected.at(name)), 1e-5)) << op << threads << name;
      }
    }
  }
}

TEST(Dense, StopsWhenNobodyWantsTheResult) {
  for (const auto& [op, tensors] : LargeCalls()) {
    OpRunner runner;
    // Asking only at the end, and at the end of an LSTM's linear layer, would succeed.
    int allowed = op.starts_with("bi_lstm") ? 2 : 1;
    runner.proceed = [&] { return --allowed < 0 ? absl::CancelledError() : absl::OkStatus(); };
    EXPECT_THAT(runner.Run(op, tensors), Fails(absl::StatusCode::kCancelled)) << op;
  }
}

TEST(Linear, MayOverwriteAResidualThatIsAlsoItsInput) {
  OpRunner runner;
  const Tensor weight = Noise({400, 400}, 2);
  const Tensor x = Noise({9, 400});
  const std::string op = FusedLinear("FP32");
  const std::vector<double> expected =
      Doubles(Must(runner.Run(op, {{"x", x}, {"weight", weight}, {"residual", x}})).at("y"));
  Context context{runner.buffers, runner.primitives};
  NamedTensors outputs = {{"y", x}};
  ASSERT_THAT(Must(Module::Create(ParseOp(op), {{"weight", weight}}))
                  ->Run({{"x", x}, {"residual", x}}, outputs, context),
              IsOk());
  EXPECT_TRUE(IsClose(x, expected, 1e-6));
}

TEST(Linear, CompilesAFewFastPrimitivesWhateverTheBatch) {
  for (const char* precision : {"FP32", "INT8"}) {
    OpRunner runner;
    NamedTensors call = LinearCall(0, 384, 128);
    for (int64_t rows = 1; rows < 300; rows += rows < 40 ? 1 : 37) {
      call.at("x") = Noise({rows, 384});
      call.at("residual") = Noise({rows, 128});
      Must(runner.Run(FusedLinear(precision), call));
    }
    // The cache charges 512 KiB for each of 11 matmuls, and less for the reorder of the weights.
    const bool in_panels = precision == std::string("INT8") ? !HasVnni() : IsAvx2Widest();
    EXPECT_EQ(runner.primitives.bytes() / (512 << 10), in_panels ? 0 : 11);
    EXPECT_THAT(runner.implementations, Each(Not(HasSubstr("ref"))));
  }
}

Outline OutlineOf(std::string_view op, const NamedSpecs& specs) {
  return Must(Must(Module::Create(ParseOp(op)))->Infer(specs, {}));
}

TEST(Linear, HoldsAWeightInHalfPrecisionAsItIs) {
  if (!IsAvx2Widest()) GTEST_SKIP() << "oneDNN's matmul takes its weights in FP32";
  for (const DType stored : {kFp16, kBf16}) {
    const NamedSpecs specs = {{"x", {kFp32, {1, 1024}}}, {"weight", {stored, {1024, 1024}}}};
    EXPECT_LT(OutlineOf("linear {}", specs).prepared_bytes, 2.01 * 1024 * 1024);
  }
}

TEST(Dense, InfersFromUnknownSizes) {
  const TensorSpec x = {kFp32, {kAny, kAny, 6}};
  const TensorSpec ids = {kInt32, {kAny, 7}};
  const auto y = [](std::string_view op, const NamedSpecs& specs) {
    return absl::StrCat(OutlineOf(op, specs).outputs.at("y"));
  };
  EXPECT_EQ(y("linear {}", {{"x", x}, {"weight", {kFp16, {6, 2}}}}), "FP32 [-1, -1, 2]");
  EXPECT_EQ(y("embedding {}", {{"x", ids}, {"weight", {kFp16, {9, 2}}}}), "FP32 [-1, 7, 2]");
  EXPECT_EQ(y("positions {}", {{"x", ids}}), "INT64 [-1, 7]");
  EXPECT_EQ(y("positional_encoding {}", {{"x", x}}), "FP32 [-1, -1, 6]");
  EXPECT_EQ(y("attention { n_heads: 2 }", {{"query", x}, {"mask_keep", ids}}), "FP32 [-1, -1, 2]");
  EXPECT_EQ(y("lstm { layout: PYTORCH }",
              {{"x", x}, {"weight_ih_l0", {kFp32, {12, 6}}}, {"weight_hh_l0", {kFp32, {12, 3}}}}),
            "FP32 [-1, -1, 3]");
}

TEST(Attention, NeedsAtMostACopyOfItsKeysAndValues) {
  constexpr int64_t kLength = 1'000'000;
  const auto scratch = [](std::string_view op) {
    const Outline outline = OutlineOf(op, {{"query", {kFp32, {1, kLength, 3 * 128}}}});
    return outline.scratch_bytes + outline.scratch_bytes_per_thread;
  };
  EXPECT_LT(scratch("attention { n_heads: 2 }"), 2 * kLength * 128 * 4 + (2 << 20));
  EXPECT_LT(scratch("attention { n_heads: 2 window: 64 }"), 2 << 20);
}

}  // namespace
}  // namespace kiln::test
