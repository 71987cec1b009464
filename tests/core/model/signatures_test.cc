#include "core/model/signatures.h"

#include <gtest/gtest.h>

#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "core/graph/manifest.h"
#include "kiln/v1/models.pb.h"
#include "tests/support/ops.h"
#include "tests/support/status.h"

namespace kiln::test {
namespace {

// `right` names the axis "batch", which stands for that of `a`, the first input to have it.
constexpr std::string_view kTowers = R"(format: 1
  input { name: "a" dtype: FP32 shape: [-1, 2] axes: ["batch", ""] bounds { axis: "batch" max: 9 } }
  input { name: "b" dtype: FP32 shape: [-1, 1, 2] axes: ["batch", "", ""] }
  output { name: "left" } output { name: "right" } output { name: "sum" }
  node { name: "left" op { relu {} } }
  node { name: "right" inputs { key: "x" value: "b" } op { reshape { sizes: ["batch", "2"] } } }
  node { name: "sum" inputs { key: "other" value: "left" } op { add {} } }
  signature { output: "left" } signature { output: "right" })";

// One layer of an encoder, and two ways to pool it.
constexpr std::string_view kPooledEncoder = R"(format: 1 record: "model.safetensors" layout: BURN
  input { name: "x" dtype: FP32 shape: [-1, -1, 64] axes: ["batch", "length", ""] }
  input { name: "pad" dtype: BOOL shape: [-1, -1] axes: ["batch", "length"] }
  output { name: "tokens" } output { name: "mean" } output { name: "first" }
  node { name: "q" weights: "q" inputs { key: "x" value: "x" } op { linear {} } }
  node { name: "k" weights: "k" inputs { key: "x" value: "x" } op { linear {} } }
  node { name: "v" weights: "v" inputs { key: "x" value: "x" } op { linear {} } }
  node {
    inputs { key: "query" value: "q" } inputs { key: "key" value: "k" }
    inputs { key: "value" value: "v" } inputs { key: "mask_pad" value: "pad" }
    op { attention { n_heads: 2 } }
  }
  node { name: "tokens" weights: "wide" op { linear {} } }
  node { name: "mean" inputs { key: "mask_pad" value: "pad" } op { mean_dim { dim: 1 } } }
  node { name: "first" inputs { key: "x" value: "tokens" } op { slice { dim: 1 end: 1 } } })";

class SignaturesTest : public testing::Test {
 protected:
  absl::StatusOr<Signatures> Compile(std::string_view manifest, std::string_view more = "") {
    return Signatures::Compile(Must(ParseManifest(absl::StrCat(manifest, more))), &record, options,
                               context);
  }

  static std::string Spelled(const CompiledGraph& graph) {
    return absl::StrCat(absl::StrJoin(graph.inputs().names(), " "), " -> ",
                        absl::StrJoin(graph.outputs().names(), " "));
  }

  static std::string NotesOf(const CompiledGraph& graph) {
    v1::DescribeResponse described;
    graph.DescribeSteps(described);
    std::string notes;
    for (const v1::PlanStep& step : described.steps()) notes += absl::StrJoin(step.notes(), ";");
    return notes;
  }

  NamedTensors Infer(const CompiledGraph& graph, const NamedTensors& inputs) {
    NamedSpecs specs;
    std::vector<Tensor> copies;
    for (const auto& [name, tensor] : inputs) {
      specs.Add(name, tensor.spec());
      copies.push_back(Tensor::CopyOf(tensor.spec(), tensor.bytes().data()));
    }
    return Must(Must(graph.MakePlan(specs, {}, {})).Run(copies, context));
  }

  Record record = Must(MakeRecord({{"q.weight", RandomTensor(DType::kFp32, {64, 64}, 1)},
                                   {"k.weight", RandomTensor(DType::kFp32, {64, 64}, 2)},
                                   {"v.weight", RandomTensor(DType::kFp32, {64, 64}, 3)},
                                   {"wide.weight", RandomTensor(DType::kFp32, {64, 1024}, 4)}}));
  LoadOptions options;
  OpRunner runner;
  Context context{runner.buffers, runner.primitives};
};

TEST_F(SignaturesTest, RequestRunsTheFirstThatHasItsOutputsAndTakesItsInputs) {
  const Signatures signatures = Must(Compile(kTowers));
  const auto choose = [&](const std::vector<std::string_view>& inputs,
                          const std::vector<std::string>& outputs) {
    const absl::StatusOr<const CompiledGraph*> graph = signatures.Choose(inputs, outputs);
    return graph.ok() ? Spelled(**graph) : std::string(graph.status().message());
  };
  EXPECT_EQ(choose({"a"}, {}), "a -> left");
  EXPECT_EQ(choose({"b"}, {}), "b -> right");
  EXPECT_EQ(choose({"b", "a"}, {}), "a b -> left right sum");
  EXPECT_EQ(choose({"a", "b"}, {"left"}), "a b -> left right sum");
  const std::string choices =
      "; its signatures are (a) -> (left), (b) -> (right), (a, b) -> (left, right, sum)";
  EXPECT_EQ(choose({}, {}), "input \"a\" is missing" + choices);
  EXPECT_EQ(choose({"a"}, {"right"}), "input \"b\" is missing" + choices);
  EXPECT_EQ(choose({"a", "c"}, {}), "unknown input \"c\"" + choices);
  EXPECT_EQ(choose({"a"}, {"lft"}), "there is no output \"lft\"" + choices);
}

TEST_F(SignaturesTest, AxisKeepsItsSizeAndBoundsWithoutTheInputThatNamedItFirst) {
  for (const bool passes : {false, true}) {
    options.passes = passes;
    const Signatures signatures = Must(Compile(kTowers));
    const CompiledGraph& right = *signatures.all()[1];
    const Tensor b = MakeTensor(DType::kFp32, {2, 1, 2}, {1, -2, 3, 4});
    const Tensor y = Infer(right, {{"b", b}}).at("right");
    EXPECT_EQ(y.shape(), (Shape{2, 2}));
    EXPECT_TRUE(IsClose(y, std::vector<double>{1, -2, 3, 4}, 0));
    EXPECT_TRUE(right.batching());
    EXPECT_THAT(right.MakePlan({{"b", {DType::kFp32, {10, 1, 2}}}}, {}, {}),
                IsInvalid("must be at most 9"));
  }
}

TEST_F(SignaturesTest, InputIsKeptForASizeThatOnlyItHasAndForAFallback) {
  const Signatures signatures = Must(Compile(R"(format: 1
    input { name: "a" dtype: FP32 shape: [-1] axes: ["n"] }
    input { name: "b" dtype: FP32 shape: [1] }
    input { name: "c" dtype: FP32 shape: [1] fallback { like: "b" } }
    output { name: "y" } output { name: "z" } output { name: "b" }
    node { name: "y" inputs { key: "x" value: "b" } op { expand { shape: ["n"] } } }
    node { name: "z" inputs { key: "x" value: "c" } op { relu {} } }
    signature { output: "y" } signature { output: "z" } signature { output: "b" })"));
  EXPECT_EQ(Spelled(*signatures.all()[0]), "a b -> y");
  EXPECT_EQ(Spelled(*signatures.all()[1]), "b c -> z");
  EXPECT_TRUE(
      IsClose(Infer(*signatures.all()[2], {{"b", MakeTensor(DType::kFp32, {1}, {7})}}).at("b"),
              std::vector<double>{7}, 0));
}

TEST_F(SignaturesTest, EachIsRewrittenOnItsOwnTermsAndGivesTheSameNumbers) {
  const Signatures signatures = Must(
      Compile(kPooledEncoder, R"(signature { output: "mean" } signature { output: "first" })"));
  const auto& graphs = signatures.all();
  EXPECT_THAT(NotesOf(*graphs[0]), testing::HasSubstr("no padding"));
  EXPECT_THAT(NotesOf(*graphs[1]), testing::HasSubstr("one position"));
  EXPECT_EQ(NotesOf(*graphs[2]), "query, key and value merged");

  const NamedTensors inputs = {{"x", RandomTensor(DType::kFp32, {2, 3, 64}, 5)},
                               {"pad", MakeTensor(DType::kBool, {2, 3}, {0, 0, 1, 0, 0, 0})}};
  options.passes = false;
  const Signatures plain = Must(Compile(kPooledEncoder));
  const NamedTensors expected = Infer(*plain.all()[0], inputs);
  for (const auto& graph : graphs) {
    for (const auto& [name, tensor] : Infer(*graph, inputs)) {
      EXPECT_TRUE(IsClose(tensor, Doubles(expected.at(name)), 1e-4)) << name;
    }
  }
}

TEST_F(SignaturesTest, WeightsArePackedOnce) {
  for (const std::string_view precision : {" precision: FP32", " precision: INT8"}) {
    const auto bytes = [&](std::string_view more) {
      return Must(Compile(absl::StrCat(kPooledEncoder, precision), more)).all()[0]->bytes();
    };
    const size_t alone = bytes("");
    EXPECT_EQ(bytes(R"( signature { output: "mean" } signature { output: "tokens" })"), alone);
    // This one holds the three projections apart too.
    const size_t apart = bytes(R"( signature { output: "first" })");
    EXPECT_GT(apart, alone);
    EXPECT_LT(apart, alone + alone / 4);
  }
}

TEST_F(SignaturesTest, ConstantsThatEachFoldsAreNotMistakenForOneAnother) {
  const Signatures signatures = Must(Compile(R"(format: 1 record: "model.safetensors"
    input { name: "x" dtype: FP32 shape: [64, 64] }
    output { name: "y" } output { name: "z" }
    node { weights: "q.weight" op { constant {} } }
    node { name: "q" op { relu {} } }
    node { weights: "k.weight" op { constant {} } }
    node { name: "k" op { relu {} } }
    node { name: "y" inputs { key: "x" value: "x" } inputs { key: "other" value: "q" } op { add {} } }
    node { name: "z" inputs { key: "x" value: "x" } inputs { key: "other" value: "k" } op { add {} } }
    signature { output: "y" } signature { output: "z" })"));
  const NamedTensors zeros = {
      {"x", MakeTensor(DType::kFp32, {64, 64}, std::vector<double>(64 * 64))}};
  for (const auto& graph : signatures.all()) {
    for (const auto& [name, tensor] : Infer(*graph, zeros)) {
      std::vector<double> expected =
          Doubles(record.Find(name == "y" ? "q.weight" : "k.weight")->tensor);
      for (double& value : expected) value = value < 0 ? 0 : value;
      EXPECT_TRUE(IsClose(tensor, expected, 0)) << name;
    }
  }
  EXPECT_EQ(signatures.all()[0]->bytes(), 2 * zeros[0].value.spec().bytes());
}

TEST_F(SignaturesTest, OnlyASignatureThatIsNeededWarnsThatItIsNotBatched) {
  const std::string mixed = absl::StrReplaceAll(
      kTowers, {{R"(inputs { key: "other" value: "left" } op { add {} })",
                 R"(inputs { key: "x" value: "left" } op { softmax { dim: 0 } })"}});
  const auto warning = [&](std::string_view more) {
    context.warnings.clear();
    const Signatures signatures = Must(Compile(mixed, more));
    EXPECT_TRUE(signatures.all()[0]->batching());
    std::erase_if(context.warnings, [](const Warning& each) { return each.kind != "not_batched"; });
    EXPECT_EQ(context.warnings.size(), 1);
    return context.warnings.at(0).message;
  };
  EXPECT_THAT(warning(""), testing::StartsWith("in the signature of left, right, sum, requests"));
  EXPECT_THAT(warning(R"( signature { output: "sum" })"),
              testing::StartsWith("in the signature of sum, requests"));
}

TEST_F(SignaturesTest, BadOneIsRefusedByName) {
  EXPECT_THAT(Compile(kTowers, "signature {}"), IsInvalid("signature 3: it needs at least one"));
  EXPECT_THAT(Compile(kTowers, "signature { output: 'a' }"),
              IsInvalid("signature 3: there is no output \"a\"; there are left, right, sum"));
  EXPECT_THAT(Compile(kTowers, "signature { output: ['sum', 'sum'] }"),
              IsInvalid("signature 3: it has the output \"sum\" twice"));
  EXPECT_THAT(
      Compile(kTowers,
              "signature { output: ['sum', 'left'] } signature { output: ['left', 'sum'] }"),
      IsInvalid("signature 4: it has the same outputs as signature 3"));
  std::string many;
  for (int i = 0; i < 15; ++i) many += "signature { output: 'sum' }";
  EXPECT_THAT(Compile(kTowers, many), IsInvalid("17 signatures, but may have at most 16"));
}

}  // namespace
}  // namespace kiln::test
