// What the norms take and return, and what they refuse.

#include <limits>
#include <string>

#include "absl/strings/str_cat.h"
#include "core/ops/module.h"
#include "tests/support/ops.h"
#include "tests/support/status.h"

namespace kiln::test {
namespace {

using enum DType;
using testing::Each;
using testing::ElementsAre;

absl::StatusOr<Outline> Infer(std::string_view op, const NamedSpecs& tensors,
                              const OpLimits& limits = {}) {
  return Must(Module::Create(ParseOp(op)))->Infer(tensors, limits);
}

NamedSpecs::Entry Fp32(std::string_view name, Shape shape) {
  return {name, {kFp32, std::move(shape)}};
}

std::vector<std::string> Outputs(std::string_view op, const NamedSpecs& tensors) {
  const Outline outline = Must(Infer(op, tensors));
  std::vector<std::string> outputs;
  for (const auto& [name, spec] : outline.outputs) outputs.push_back(absl::StrCat(name, " ", spec));
  return outputs;
}

TEST(NormSignature, RefusesBadInputByNameBeforeRunning) {
  const auto x = Fp32("x", {2, 6, 8});
  const auto dy = Fp32("diff_y", {2, 6, 8});
  const auto mean = Fp32("mean", {2, 6});
  const auto variance = Fp32("variance", {2, 6});
  const char* const backward = "layer_norm { prop_kind: BACKWARD }";
  const char* const global = "layer_norm { use_global_stats: true }";
  const struct {
    const char* op;
    NamedSpecs tensors;
    const char* message;
  } cases[] = {
      {"layer_norm { epsilon: -1 }", {x}, "layer_norm: epsilon is -1"},
      {"rms_norm { epsilon: nan }", {x}, "rms_norm: epsilon is nan"},
      {"instance_norm { epsilon: inf }", {x}, "instance_norm: epsilon is inf"},
      {"group_norm { num_groups: 1 variance_from_sqrt: true prop_kind: BACKWARD }",
       {x},
       "has no backward pass"},
      {"layer_norm {}", {{"x", {kUint8, {8}}}}, "x is UINT8, but must be FP32, BF16 or FP16"},
      {"layer_norm {}", {{"x", {kFp64, {8}}}}, "x is FP64"},
      {"layer_norm {}", {Fp32("x", {})}, "needs at least 1 axis"},
      {"instance_norm {}", {Fp32("x", {8})}, "needs at least 2 axes"},
      {"layer_norm {}",
       {x, Fp32("gamma", {6})},
       "gamma has 6 elements, but the last axis of x [2, 6, 8] has 8"},
      {"instance_norm {}",
       {x, Fp32("beta", {8})},
       "beta has 8 elements, but axis 1 of x [2, 6, 8] has 6"},
      {"layer_norm {}", {x, Fp32("gamma", {1, 8})}, "gamma has shape [1, 8]"},
      {"layer_norm {}", {x, Fp32("gamma", {})}, "gamma has shape []"},
      {"layer_norm {}", {x, {"gamma", {kInt32, {8}}}}, "gamma is INT32"},
      {"layer_norm {}", {x, Fp32("scale_shift", {16})}, "needs [2, 8]"},
      {"layer_norm {}",
       {x, Fp32("scale_shift", {2, 8}), Fp32("beta", {8})},
       "beta and scale_shift are both given"},
      {"layer_norm {}",
       {Fp32("x", {-1}), Fp32("gamma", {8}), Fp32("beta", {6})},
       "beta has 6 channels, but gamma has 8"},
      {"layer_norm { bias: false }", {x, Fp32("beta", {8})}, "unknown tensor \"beta\""},
      {"layer_norm { affine: false }", {x, Fp32("gamma", {8})}, "unknown tensor \"gamma\""},
      {"rms_norm {}", {x, Fp32("beta", {8})}, "unknown tensor \"beta\""},
      {"layer_norm {}", {x, dy}, "diff_y is sent"},
      {backward, {x}, "diff_y is missing"},
      {backward, {x, Fp32("diff_y", {12, 8})}, "diff_y is FP32 [12, 8], but x is FP32 [2, 6, 8]"},
      {backward, {x, {"diff_y", {kFp16, {2, 6, 8}}}}, "diff_y is FP16"},
      {backward, {x, dy, mean}, "mean is sent without variance"},
      {"layer_norm {}", {x, mean, variance}, "only with use_global_stats"},
      {global, {x}, "use_global_stats needs mean and variance"},
      {global, {x, mean, Fp32("variance", {12})}, "statistics of x [2, 6, 8] have shape [2, 6]"},
      {"group_norm {}", {x}, "num_groups is required"},
      {"group_norm { num_groups: 0 }", {x}, "num_groups is 0"},
      {"group_norm { num_groups: -2 }", {x}, "num_groups is -2"},
      {"group_norm { num_groups: 4 }", {x}, "4, which does not divide the 6 channels"},
      {"group_norm { num_groups: 4 }",
       {Fp32("x", {-1, -1}), Fp32("gamma", {6})},
       "4, which does not divide the 6 channels"},
      {"batch_norm {}", {x}, "gamma is missing"},
      {"batch_norm { affine: false }", {x}, "running_mean is missing"},
      {"batch_norm { affine: false use_global_stats: false }",
       {x, Fp32("mean", {6})},
       "the global statistics are running_mean and running_var"},
  };
  for (const auto& [op, tensors, message] : cases) {
    EXPECT_THAT(Infer(op, tensors), IsInvalid(message)) << op;
  }
}

TEST(NormSignature, RefusesAnAxisPastTheLimit) {
  for (const char* op : {"layer_norm {}", "rms_norm {}"}) {
    EXPECT_THAT(Infer(op, {Fp32("x", {99, 8})}, {.normalized_length = 8}), IsOk());
    EXPECT_THAT(Infer(op, {Fp32("x", {1, 9})}, {.normalized_length = 8}),
                Fails(absl::StatusCode::kResourceExhausted, "9", "--max-normalized-length is 8"));
  }
}

TEST(NormSignature, RefusesAVarianceThatCannotBeDividedBy) {
  const auto run = [](const char* op, std::string_view mean, std::string_view variance,
                      double value) {
    return OpRunner().Run(op, {{"x", RandomTensor(kFp32, {2, 2}, 1)},
                               {mean, MakeTensor(kFp32, {2}, {0, 0})},
                               {variance, MakeTensor(kFp32, {2}, {1, value})}});
  };
  for (const double value : {-1.0, 0.0, std::numeric_limits<double>::quiet_NaN()}) {
    EXPECT_THAT(
        run("batch_norm { affine: false epsilon: 0 }", "running_mean", "running_var", value),
        IsInvalid("running_var[1] is"));
  }
  EXPECT_THAT(run("batch_norm { affine: false }", "running_mean", "running_var", 0), IsOk());
  EXPECT_THAT(run("layer_norm { use_global_stats: true }", "mean", "variance", -1),
              IsInvalid("variance[1] is -1"));
}

TEST(NormSignature, OutlinesOutputsWhileSizesAreUnknown) {
  const NamedSpecs::Entry x = {"x", {kBf16, {kUnknownSize, 6, kUnknownSize}}};
  EXPECT_THAT(Outputs("layer_norm { prop_kind: FORWARD_TRAINING }", {x, Fp32("gamma", {8})}),
              ElementsAre("y BF16 [-1, 6, -1]", "mean FP32 [-1, 6]", "variance FP32 [-1, 6]"));
  EXPECT_THAT(Outputs("group_norm { num_groups: 3 prop_kind: FORWARD_TRAINING }", {x}),
              ElementsAre("y BF16 [-1, 6, -1]", "mean FP32 [-1, 3]", "variance FP32 [-1, 3]"));
  EXPECT_THAT(Outputs("batch_norm { affine: false prop_kind: FORWARD_TRAINING }", {x}),
              ElementsAre("y BF16 [-1, 6, -1]", "mean FP32 [6]", "variance FP32 [6]"));
  EXPECT_THAT(Outputs("instance_norm { prop_kind: BACKWARD }",
                      {x, {"diff_y", x.value}, {"scale_shift", {kFp16, {2, 6}}}}),
              ElementsAre("diff_x BF16 [-1, 6, -1]", "diff_scale_shift FP32 [2, 6]"));
}

TEST(NormSignature, ListsWeightsInBurnsOrderWithPyTorchsNames) {
  const auto weights = [](std::string_view op) {
    const auto module = Must(Module::Create(ParseOp(op)));
    std::string names;
    for (const Port& port : module->ports()) {
      if (port.weight && port.by_position) absl::StrAppend(&names, port.name, "/", port.alias, " ");
    }
    return names;
  };
  EXPECT_EQ(weights("layer_norm {}"), "gamma/weight beta/bias ");
  EXPECT_EQ(weights("layer_norm { bias: false }"), "gamma/weight ");
  EXPECT_EQ(weights("rms_norm {}"), "gamma/weight ");
  EXPECT_EQ(weights("group_norm { affine: false }"), "");
  EXPECT_EQ(weights("batch_norm {}"), "gamma/weight beta/bias running_mean/ running_var/ ");
}

// oneDNN leaves some of these outputs unwritten.
TEST(NormSignature, AnEmptyInputGivesAnEmptyResultAndZeroSums) {
  for (const std::string op : {"layer_norm {", "rms_norm {", "group_norm { num_groups: 2",
                               "instance_norm {", "batch_norm { bias: false"}) {
    for (const Shape& shape : {Shape{0, 4, 4}, Shape{2, 4, 0, 4}, Shape{2, 0, 0}}) {
      const Tensor x = MakeTensor(kFp32, shape, {});
      NamedTensors tensors = {{"x", x}, {"gamma", RandomTensor(kFp32, {shape[1]}, 1)}};
      for (const char* kind : {" prop_kind: FORWARD_TRAINING }", " prop_kind: BACKWARD }"}) {
        const NamedTensors outputs = Must(OpRunner().Run(op + kind, tensors));
        EXPECT_EQ(outputs[0].value.shape(), shape);
        for (const auto& [name, output] : outputs) EXPECT_THAT(Doubles(output), Each(0)) << op;
        tensors.Add("diff_y", x);
      }
    }
  }
}

}  // namespace
}  // namespace kiln::test
