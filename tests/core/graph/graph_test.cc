#include <gtest/gtest.h>

#include <cmath>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/graph/manifest.h"
#include "core/model/signatures.h"
#include "core/record/builder.h"
#include "tests/support/models.h"

namespace kiln::test {
namespace {

using enum absl::StatusCode;

class GraphTest : public testing::Test {
 protected:
  // A manifest whose first input is x [-1, 2], and which goes on with `rest`.
  absl::StatusOr<std::shared_ptr<const CompiledGraph>> Build(std::string_view rest) {
    const std::string text = absl::StrCat(
        R"(format: 1 input { name: "x" dtype: FP32 shape: [-1, 2] axes: ["rows", "width"] })",
        rest);
    const auto compiled = Signatures::Compile(Must(ParseManifest(text)), &record, options, context);
    if (!compiled.ok()) return compiled.status();
    return compiled->all().front();
  }

  // The outputs' names are the graph's.
  NamedTensors Infer(const CompiledGraph& graph, const NamedTensors& inputs) {
    NamedSpecs specs;
    std::vector<Tensor> copies;
    for (const auto& [name, tensor] : inputs) {
      specs.Add(name, tensor.spec());
      copies.push_back(Tensor::CopyOf(tensor.spec(), tensor.bytes().data()));
    }
    return Must(Must(graph.MakePlan(specs, {}, {})).Run(copies, context));
  }

  const Tensor x = MakeTensor(DType::kFp32, {1, 2}, {3, 7});
  Record record = NormRecord(10);
  LoadOptions options;
  OpRunner runner;
  Context context{runner.buffers, runner.primitives};
};

TEST_F(GraphTest, NodeReadsTheOneBeforeItAndItsRangeToo) {
  const auto graph = Must(Build(R"(output { name: "y" }
      node { weights: "norm" op { layer_norm {} } }
      node { op { quantize { min_range: 0 max_range: 255 } } }
      node { op { dequantize {} } })"));
  EXPECT_EQ(graph->outputs().at("y"), (TensorSpec{DType::kFp32, {kUnknownSize, 2}}));
  EXPECT_EQ(Doubles(Infer(*graph, {{"x", x}}).at("y")), (std::vector<double>{9, 11}));
  EXPECT_TRUE(context.warnings.empty());
}

TEST_F(GraphTest, InputsMayComeInAnyOrderAndServeAsWeights) {
  record = Must(MakeRecord({{"gamma", Filled(2)}}));
  const auto graph = Must(Build(R"(input { name: "b" dtype: FP32 shape: [2] }
      output { name: "y" value: "n" } output { name: "center" value: "n:mean" }
      node { name: "n" weights: "." inputs { key: "beta" value: "b" }
             op { layer_norm { epsilon: 0 prop_kind: FORWARD_TRAINING } } })"));
  for (const NamedTensors& inputs :
       {NamedTensors{{"x", x}, {"b", Filled(5)}}, NamedTensors{{"b", Filled(5)}, {"x", x}}}) {
    const NamedTensors outputs = Infer(*graph, inputs);
    EXPECT_TRUE(IsClose(outputs.at("y"), std::vector{3.0, 7.0}, 1e-6));
    EXPECT_TRUE(IsClose(outputs.at("center"), std::vector{5.0}, 1e-6));
  }
}

TEST_F(GraphTest, MistakeIsRefusedWithItsPlace) {
  const std::string y = R"(output { name: "y" })";
  const std::string norm = R"(node { name: "y" op { layer_norm {} } })";
  const std::pair<std::string, std::string> cases[] = {
      {y, "at least one input, one node and one output"},
      {y + "node {}", "node 1: no op is given"},
      {y + norm + norm, R"(node 2 "y": an earlier input or node has this name)"},
      {y + R"(node { name: "a:b" op { layer_norm {} } })", "no colon"},
      {y + y + norm, R"(output "y": it needs a name of its own)"},
      {R"(output { name: "z" })" + norm, R"(no input or node is named "z"; there are x, y)"},
      {R"(output { name: "z" value: "y:mean" })" + norm, R"("y" has no output "mean"; it has y)"},
      {y + R"(node { name: "y" inputs { key: "x" value: "y" } op { layer_norm {} } })",
       R"(node 1 "y": it is in a cycle: it reads node 1 "y")"},
      {y + R"(node { name: "a" inputs { key: "x" value: "y" } op { relu {} } }
              node { op { relu {} } })" +
           norm,
       R"(node 1 "a": it is in a cycle: it reads node 3 "y", which reads node 2, which reads node 1)"},
      {y + R"(node { name: "first_norm" inputs { key: "x" value: "frist_norm" } op { relu {} } })",
       "there are first_norm, x"},
      {"precision: FP16 " + y + norm, "precision must be FP32, BF16 or INT8"},
      {"precision: 99 " + y + norm, "precision must be FP32, BF16 or INT8"},
      {y + R"(node { op { transformer_encoder { n_heads: 1 } } })", "it needs weights"},
      {y + R"(node { inputs { key: "z" value: "x" } op { layer_norm {} } })", "unknown tensor"},
      {y + "node { op { dequantize {} } }", "node 1: dequantize: x_min is missing"},
      {y + R"(node { weights: "norm" inputs { key: "beta" value: "x" } op { layer_norm {} } })",
       "beta is both sent and hosted"},
      {R"(input { name: "b" })" + y + norm, R"(input "b": it needs a dtype)"},
      {R"(input { name: "x" dtype: FP32 })" + y + norm, "an earlier input or node has this name"},
      {R"(input { name: "b" dtype: FP32 shape: [-2] })" + y + norm, "negative"},
      {R"(input { name: "b" dtype: FP32 shape: [4611686018427387904] })" + y + norm, "overflows"},
      {R"(input { name: "b" dtype: FP32 axes: ["n"] })" + y + norm, "names 1 axes"},
      {R"(input { name: "b" dtype: FP32 shape: [3] axes: ["width"] })" + y + norm,
       R"(axis "width" has size 2 in input "x", but 3 in input "b")"},
  };
  for (const auto& [text, message] : cases) EXPECT_THAT(Build(text), IsInvalid(message)) << text;
}

TEST_F(GraphTest, UnusedNodesAndTensorsAreWarnedOf) {
  Must(Build(R"(output { name: "x" } node { op { layer_norm {} } })"));
  ASSERT_EQ(context.warnings.size(), 2);
  EXPECT_EQ(context.warnings[0].message, "node 1: no output uses its result");
  EXPECT_EQ(context.warnings[1].message,
            "no node uses 2 of the record's tensors: norm.gamma, norm.beta");
}

TEST_F(GraphTest, NodesMayBeWrittenInAnyOrder) {
  const auto graph = Must(Build(R"(output { name: "y" }
      node { name: "y" inputs { key: "x" value: "b" } inputs { key: "other" value: "a" }
             op { sub {} } }
      node { name: "b" inputs { key: "x" value: "a" } op { mul { scalar: 10 } } }
      node { name: "a" inputs { key: "x" value: "x" } op { add { scalar: 1 } } })"));
  EXPECT_EQ(Doubles(Infer(*graph, {{"x", x}}).at("y")), (std::vector<double>{36, 72}));
}

TEST_F(GraphTest, LongChainWrittenBackwardsLoads) {
  constexpr int kNodes = 10'000;
  std::string text = "output { name: 'v0' }";
  for (int i = 0; i < kNodes; ++i) {
    absl::StrAppend(&text, "node { name: 'v", i, "' inputs { key: 'x' value: '",
                    i + 1 < kNodes ? absl::StrCat("v", i + 1) : "x",
                    "' } op { add { scalar: 1 } } }");
  }
  const auto graph = Must(Build(text));
  EXPECT_EQ(Doubles(Infer(*graph, {{"x", x}}).at("v0")), (std::vector<double>{10'003, 10'007}));
}

TEST_F(GraphTest, NodesThatTakeTheSameTensorByPositionAreWarnedOf) {
  RecordBuilder builder({});
  builder.encoding().format = RecordFormat::kBincode;
  for (const char* path : {"0", "1", "2"}) EXPECT_THAT(builder.Add({path, Filled(1)}), IsOk());
  record = Must(std::move(builder).FinishFromPaths());
  Must(Build(R"(output { name: "y" } node { weights: "0" op { layer_norm {} } }
      node { weights: "0" op { layer_norm {} } } node { weights: "1" op { layer_norm {} } })"));
  ASSERT_EQ(context.warnings.size(), 1);
  EXPECT_THAT(context.warnings[0].message, testing::StartsWith("node 3: it takes tensor 1"));
}

TEST_F(GraphTest, TiedWeightsAreHeldOnce) {
  const auto graph = Must(Build(R"(output { name: "y" }
      node { weights: "norm" op { layer_norm {} } } node { weights: "norm" op { layer_norm {} } })"));
  EXPECT_EQ(graph->bytes(), 16);
}

TEST_F(GraphTest, ReshapeIsAViewThatProtectsWhatIsStillNeeded) {
  constexpr int64_t kRows = 1 << 20;
  const auto graph = Must(Build(R"(output { name: "y" } output { name: "x" }
      node { op { unsqueeze { dim: 0 } } } node { op { transpose { dims: [0, 1] } } }
      node { op { flatten { start_dim: 0 } } } node { name: "y" op { mul { scalar: 2 } } })"));
  const Plan plan = Must(graph->MakePlan({{"x", {DType::kFp32, {kRows, 2}}}}, {}, {}));
  EXPECT_EQ(plan.Measure(1).peak / (kRows * 8), 2);
  const std::vector<std::string> only = {"y"};
  const Plan in_place = Must(graph->MakePlan({{"x", {DType::kFp32, {kRows, 2}}}}, only, {}));
  EXPECT_EQ(in_place.Measure(1).peak / (kRows * 8), 1);

  const NamedTensors outputs = Infer(*graph, {{"x", x}});
  EXPECT_EQ(Doubles(outputs.at("y")), (std::vector<double>{6, 14}));
  EXPECT_EQ(Doubles(outputs.at("x")), (std::vector<double>{3, 7}));

  std::vector<Tensor> inputs = {MakeTensor(DType::kFp32, {1, 2}, {3, 7})};
  const std::byte* address = inputs[0].bytes().data();
  const Plan small = Must(graph->MakePlan({{"x", x.spec()}}, only, {}));
  EXPECT_EQ(Must(small.Run(std::move(inputs), context)).at("y").bytes().data(), address);
}

TEST_F(GraphTest, WeightsAreCheckedAndCopiedWhenItIsBuilt) {
  constexpr std::string_view kRest =
      R"(output { name: "y" } node { weights: "norm" op { layer_norm {} } })";
  const auto graph = Must(Build(kRest));
  EXPECT_EQ(record.Find("norm.gamma")->tensor.buffer().use_count(), 1);
  EXPECT_EQ(graph->bytes(), 16);

  options.record_limits.bytes = record.bytes() + 15;
  EXPECT_THAT(Build(kRest), Fails(kResourceExhausted, "--max-model-bytes"));
  options = {.record_limits = {.rank = 1}};
  EXPECT_THAT(Build(kRest), Fails(kResourceExhausted, "--max-rank is 1"));
  options = {};
  record = NormRecord(0, 3);
  EXPECT_THAT(Build(kRest), IsInvalid("node 1: layer_norm: gamma has 3 elements"));
}

TEST_F(GraphTest, RequestMustFitTheSignature) {
  const auto graph = Must(Build(R"(input { name: "m" dtype: INT8 shape: [-1] axes: ["rows"] }
      output { name: "y" } node { op { layer_norm {} } })"));
  const auto plan = [&](const NamedSpecs& inputs, const std::vector<std::string>& wanted = {}) {
    return graph->MakePlan(inputs, wanted, {}).status();
  };
  const NamedSpecs::Entry rows = {"x", {DType::kFp32, {4, 2}}};
  const NamedSpecs::Entry mask = {"m", {DType::kInt8, {4}}};
  EXPECT_THAT(plan({rows, mask}, {"y"}), IsOk());
  EXPECT_THAT(plan({rows}), IsInvalid(R"(input "m" is missing)"));
  EXPECT_THAT(plan({rows, mask, rows}), IsInvalid(R"(input "x" is sent twice)"));
  EXPECT_THAT(plan({{"z", {}}}), IsInvalid(R"(unknown input "z"; the model takes x, m)"));
  EXPECT_THAT(plan({{"x", {DType::kFp16, {4, 2}}}}), IsInvalid("must be FP32 [-1, 2]", "FP16"));
  EXPECT_THAT(plan({{"x", {DType::kFp32, {2}}}}), IsInvalid("must be FP32 [-1, 2]"));
  EXPECT_THAT(plan({rows, {"m", {DType::kInt8, {5}}}}), IsInvalid(R"(axis "rows" has size 4)"));
  EXPECT_THAT(plan({rows, mask}, {"z"}), IsInvalid(R"(no output "z"; there are y)"));
  EXPECT_THAT(plan({rows, mask}, {"y", "y"}), IsInvalid("wanted twice"));
}

TEST_F(GraphTest, ChainRunsInItsInputsBufferUnlessThatIsNeededLater) {
  constexpr size_t kBytes = 8 << 20;
  const std::string chain = R"(output { name: "y" } node { op { rms_norm {} } }
      node { op { rms_norm {} } } node { name: "y" op { rms_norm {} } })";
  const auto measure = [&](const std::string& text) {
    const auto graph = Must(Build(text));
    return Must(graph->MakePlan({{"x", {DType::kFp32, {kBytes / 8, 2}}}}, {}, {})).Measure(1);
  };
  EXPECT_EQ(measure(chain).outputs, kBytes);
  EXPECT_EQ(measure(chain).peak / kBytes, 1);
  EXPECT_EQ(measure(chain + R"(output { name: "x" })").outputs, 2 * kBytes);
  EXPECT_EQ(measure(chain + R"(output { name: "x" })").peak / kBytes, 2);
}

TEST_F(GraphTest, RunStopsBetweenStepsWhenNobodyWantsIt) {
  const auto graph = Must(
      Build(R"(output { name: "y" } node { op { rms_norm {} } } node { op { rms_norm {} } })"));
  const Plan plan = Must(graph->MakePlan({{"x", x.spec()}}, {}, {}));
  context.proceed = [] { return absl::CancelledError("gone"); };
  EXPECT_THAT(plan.Run({x}, context), Fails(kCancelled, "gone"));
}

// Buffers are overwritten and freed as early as they can be, so any wiring must be tried.
TEST_F(GraphTest, RandomWiringMatchesPlainEvaluation) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<std::vector<double>> values = {{1, -2}, {0.5, 3}};
    std::string text = R"(input { name: "v0" dtype: FP32 shape: [2] }
                          input { name: "v1" dtype: FP32 shape: [2] })";
    while (values.size() < 7) {
      const size_t input = random() % values.size();
      const size_t gamma = random() % values.size();
      absl::StrAppend(&text, "node { name: 'v", values.size(), "' inputs { key: 'x' value: 'v",
                      input, "' } inputs { key: 'gamma' value: 'v", gamma,
                      "' } op { rms_norm { epsilon: 0 } } }");
      const double rms = std::hypot(values[input][0], values[input][1]) / std::sqrt(2);
      values.push_back(
          {values[input][0] / rms * values[gamma][0], values[input][1] / rms * values[gamma][1]});
    }
    const size_t first = random() % values.size();
    const size_t second = random() % values.size();
    absl::StrAppend(&text, "output { name: 'a' value: 'v", first,
                    "' } output { name: 'b' value: 'v", second, "' }");
    const auto graph = Must(Build(text));
    const NamedTensors outputs = Infer(*graph, {{"v1", MakeTensor(DType::kFp32, {2}, values[1])},
                                                {"x", x},
                                                {"v0", MakeTensor(DType::kFp32, {2}, values[0])}});
    ASSERT_TRUE(IsClose(outputs.at("a"), values[first], 1e-4)) << text;
    ASSERT_TRUE(IsClose(outputs.at("b"), values[second], 1e-4)) << text;
  }
}

}  // namespace
}  // namespace kiln::test
