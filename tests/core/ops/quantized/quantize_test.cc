// quantize and dequantize, beyond the cases that tensorflow_test.cc compares.

#include <cmath>
#include <limits>
#include <string>

#include "absl/strings/str_cat.h"
#include "core/ops/module.h"
#include "tests/core/ops/quantized/batch_norm_call.h"
#include "tests/support/status.h"

namespace kiln::test {
namespace {

using testing::ElementsAre;

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

Tensor Dequantize(OpRunner& runner, const Quantized& x, std::string_view op = "dequantize {}") {
  return Must(runner.Run(op, {{"x", x.codes}, {"x_min", Scalar(x.min)}, {"x_max", Scalar(x.max)}}))
      .at("y");
}

TEST(Quantize, ComesBackWithinHalfAStepForEveryType) {
  const std::tuple<DType, const char*, double> cases[] = {{DType::kFp32, "QINT32", 1e-6},
                                                          {DType::kFp32, "QUINT8", 1e-6},
                                                          {DType::kBf16, "QINT8", 0x1p-8},
                                                          {DType::kFp16, "QUINT8", 0x1p-11}};
  OpRunner runner;
  runner.threads = 2;
  for (const auto& [type, code_type, rounding] : cases) {
    for (const int64_t count : {1, 37, 140'001}) {
      const Tensor x = RandomTensor(type, {count}, count);
      const Quantized codes = Result(
          Must(runner.Run(absl::StrCat("quantize { out_type: ", code_type, " }"), {{"x", x}})));
      const std::vector<double> values = Doubles(x);
      const auto [low, high] = std::ranges::minmax(values);
      EXPECT_EQ(codes.min, std::min(low, 0.0));
      EXPECT_EQ(codes.max, std::max(high, 0.0));
      const Tensor y = Dequantize(runner, codes, absl::StrCat("dequantize { dtype: ", type, " }"));
      EXPECT_EQ(y.spec(), x.spec());
      EXPECT_TRUE(IsClose(y, values, codes.step() / 2 / std::max(-low, high) + 1.01 * rounding));
    }
  }
}

TEST(Quantize, TakesFloatsThroughBatchNormAndBack) {
  const Tensor x = RandomTensor(DType::kFp32, {2, 5, 5, 24}, 1);
  OpRunner runner;
  BatchNormCall call(x.shape());
  call.t = Result(Must(runner.Run("quantize {}", {{"x", x}})));
  EXPECT_TRUE(IsClose(Dequantize(runner, Result(Must(call.Run(runner)))), call.Exact(), 1e-6));
  EXPECT_TRUE(IsClose(Dequantize(runner, Result(Must(call.Run(runner, "mode: TENSORFLOW")))),
                      call.Exact(), 1e-3));
}

TEST(Quantize, SaturatesInfinitiesAndKeepsANanToItself) {
  const Tensor x = MakeTensor(DType::kFp32, {5}, {-kUnbounded, 1, std::nan(""), 2, kUnbounded});
  OpRunner runner;
  const auto outputs = Must(runner.Run("quantize { min_range: -5 max_range: 250 }", {{"x", x}}));
  EXPECT_THAT(Doubles(outputs.at("result")), ElementsAre(0, 6, 5, 7, 255));
  EXPECT_THAT(runner.warnings, ElementsAre(testing::Field(&Warning::kind, "nan")));
}

TEST(Quantize, GivesAnEmptyResultForAnEmptyTensor) {
  OpRunner runner;
  const Tensor x = Tensor::Allocate({DType::kFp32, {0, 3}});
  const Quantized codes = Result(Must(runner.Run("quantize {}", {{"x", x}})));
  EXPECT_EQ(codes.codes.spec(), (TensorSpec{DType::kUint8, {0, 3}}));
  EXPECT_EQ(Dequantize(runner, codes).spec(), x.spec());
}

TEST(Quantize, KeepsUnknownSizes) {
  const Shape shape = {kUnknownSize, 3};
  NamedSpecs specs = {
      {"x", {DType::kFp32, shape}}, {"x_min", {DType::kFp32, {}}}, {"x_max", {DType::kFp32, {}}}};
  const auto infer = [&](const char* op) {
    return Must(Must(Module::Create(ParseOp(op)))->Infer(specs, {})).outputs[0].value;
  };
  specs.at("x") = infer("quantize {}");
  EXPECT_EQ(specs.at("x"), (TensorSpec{DType::kUint8, shape}));
  EXPECT_EQ(infer("dequantize {}"), (TensorSpec{DType::kFp32, shape}));
}

TEST(Quantize, RefusesBadInput) {
  const Tensor x = Scalar(1);
  const Tensor code = MakeTensor(DType::kUint8, {}, {1});
  const auto ranged = [](const Tensor& tensor, double min, double max) {
    return NamedTensors{{"x", tensor}, {"x_min", Scalar(min)}, {"x_max", Scalar(max)}};
  };
  const std::tuple<const char*, NamedTensors, const char*> cases[] = {
      {"quantize {}", {{"x", code}}, "x must be FP32, BF16 or FP16, not UINT8"},
      {"quantize {}", {{"x", Scalar(kUnbounded)}}, "x holds a NaN or an infinity"},
      {"quantize {}", {{"x", Scalar(std::nan(""))}}, "x holds a NaN or an infinity"},
      {"quantize {}", {{"x", MakeTensor(DType::kFp32, {2}, {-3e38, 3e38})}}, "too wide for FP32"},
      {"quantize {}", {{"x", x}, {"x_max", x}}, "x_max is given without x_min"},
      {"quantize {}", ranged(x, 2, 1), "x_min 2 is above x_max 1"},
      {"quantize { min_range: 0 }", {{"x", x}}, "min_range is given without max_range"},
      {"quantize { min_range: nan max_range: 1 }", {{"x", x}}, "is not finite"},
      {"quantize { min_range: 0 max_range: 1 }", ranged(x, 0, 1), "the range is given twice"},
      {"quantize { ensure_minimum_range: -1 }", {{"x", x}}, "at least 0, not -1"},
      {"quantize { ensure_minimum_range: 0 }", {{"x", Scalar(1e-38)}}, "too narrow for FP32"},
      {"dequantize {}", ranged(x, 0, 1), "x must be UINT8, INT8 or INT32, not FP32"},
      {"dequantize {}", {{"x", code}}, "x_min is missing"},
      {"dequantize {}", ranged(code, 2, 1), "x_min 2 is above x_max 1"},
      {"dequantize {}", ranged(code, 0, kUnbounded), "is not finite"},
      {"dequantize { dtype: INT8 }", ranged(code, 0, 1), "dtype must be FP32, BF16 or FP16"},
  };
  OpRunner runner;
  for (const auto& [op, tensors, message] : cases) {
    EXPECT_THAT(runner.Run(op, tensors), IsInvalid(message));
  }
}

}  // namespace
}  // namespace kiln::test
