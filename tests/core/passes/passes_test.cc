#include "core/passes/passes.h"

#include <gtest/gtest.h>

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/graph/attributes.h"
#include "core/ops/attention/padding.h"
#include "core/ops/dnnl/precision.h"
#include "core/ops/registry.h"
#include "tests/support/sketch.h"
#include "tests/support/status.h"

namespace kiln::test {
namespace {

class PassTest : public testing::Test, public Sketch {
 protected:
  // The ops that `pass` leaves, once `value` is an output. They must give what the others gave.
  std::string After(void (*pass)(Graph&), const std::string& value) {
    Graph graph = Output(value).MakeGraph();
    const std::vector<Tensor> before = Sketch::Run(graph);
    pass(graph);
    EXPECT_TRUE(Agree(Sketch::Run(graph), before)) << text();
    return absl::StrJoin(graph.nodes, " ", [](std::string* text, const Node& node) {
      absl::StrAppend(text, node.internal == nullptr ? OpName(node.op) : node.internal->name);
    });
  }

  std::string Apply(std::string_view op, const std::string& x, const Shapes& weights = {}) {
    return Add(op, {{"x", x}}, weights);
  }
  std::string Sum(const std::string& x, const std::string& other) {
    return Add("add {}", {{"x", x}, {"other", other}});
  }
  std::string Linear(const std::string& x) {
    return Apply("linear {}", x, {{"weight", {shape(x).back(), 4}}, {"bias", {4}}});
  }
  std::string Conv(const std::string& x, std::string_view attributes = "padding: 1",
                   int64_t taps = 3) {
    Shape weight(shape(x).size(), taps);
    weight[0] = 4;
    weight[1] = shape(x)[1];
    return Apply(absl::StrCat("conv", weight.size() - 2, "d {", attributes, "}"), x,
                 {{"weight", weight}});
  }
  std::string Norm(const std::string& x, std::string_view attributes = "") {
    const Shape each = {shape(x)[1]};
    return Apply(absl::StrCat("batch_norm {", attributes, "}"), x,
                 {{"gamma", each}, {"beta", each}, {"running_mean", each}, {"running_var", each}});
  }
  std::string Attend(const std::string& x, Wiring masks = {}, std::string_view attributes = "") {
    masks.merge(Wiring{{"query", Linear(x)}, {"key", Linear(x)}, {"value", Linear(x)}});
    return Add(absl::StrCat("attention { n_heads: 2 ", attributes, "}"), masks);
  }

  std::string Image() { return Input({2, 4, 7, 6}, "batch 4 height width"); }
  std::string Rows() { return Input({3, 4}, "batch 4"); }
  std::string Tokens() { return Input({5, 4, 4}, "batch length 4"); }
  // Padded on the right, not at all, on the left, in the middle, and wholly.
  std::string Keep() {
    return Input(MakeTensor(DType::kInt64, {5, 4},
                            {1, 1, 0, 0, 1, 1, 1, 1, 0, 0, 1, 1, 1, 0, 0, 1, 0, 0, 0, 0}),
                 "batch length");
  }
  std::string Pool(const std::string& x, const std::string& keep) {
    return Add("mean_dim { dim: 1 }", {{"x", x}, {"mask_keep", keep}});
  }
};

void LayOut(Graph& graph) {
  PutChannelsLast(graph);
  CancelTransposes(graph);
  RemoveDeadNodes(graph);
}

TEST_F(PassTest, DeadNodesGoWithAllThatOnlyTheyRead) {
  const std::string live = Apply("relu {}", Rows());
  Apply("tanh {}", Linear(live));
  EXPECT_EQ(After(RemoveDeadNodes, live), "relu");
}

TEST_F(PassTest, BatchNormFoldsIntoEveryKindOfLayer) {
  Output(Norm(Linear(Rows()), "epsilon: 0.5"));
  Output(Norm(Apply("linear { layout: PYTORCH bias: false }", Rows(), {{"weight", {6, 4}}})));
  Output(Norm(Apply("conv_transpose1d { stride: 2 groups: 2 }", Input({2, 4, 5}, "batch 4 ?"),
                    {{"weight", {4, 3, 2}}, {"bias", {6}}})));
  EXPECT_EQ(After(FoldAffines, Norm(Conv(Image()))), "linear linear conv_transpose1d conv2d");
}

TEST_F(PassTest, BatchNormStaysWhereFoldingWouldChangeSomething) {
  const std::string seen = Conv(Image());
  Output(seen).Output(Norm(seen));
  Output(Norm(Linear(Tokens())));
  Output(Norm(Conv(Image(), "fusion { after { kind: RELU } }")));
  EXPECT_EQ(After(FoldAffines, Norm(Linear(Rows()), "use_global_stats: false")),
            "conv2d batch_norm linear batch_norm conv2d batch_norm linear batch_norm");
}

TEST_F(PassTest, ConstantsForEachChannelFold) {
  std::string y = Apply("add {}", Conv(Image()), {{"weight", {4, 1, 1}}});
  y = Apply("div {}", Apply("sub { scalar: 2 reverse: true }", y), {{"weight", {1, 4, 1, 1}}});
  EXPECT_EQ(After(FoldAffines, Apply("mul { scalar: 3 }", y)), "conv2d");
}

TEST_F(PassTest, OtherConstantsStay) {
  Output(Apply("add {}", Conv(Image()), {{"weight", {6}}}));
  Output(Apply("add {}", Linear(Rows()), {{"weight", {1, 1, 4}}}));
  Output(Apply("div { scalar: 0 }", Linear(Rows())));
  EXPECT_EQ(After(FoldAffines, Apply("div { scalar: 1 reverse: true }", Linear(Rows()))),
            "conv2d add linear add linear div linear div");
}

TEST_F(PassTest, ResidualFusesWhenItIsMadeAfterTheLayer) {
  const std::string x = Rows();
  const std::string layer = Linear(x);
  EXPECT_EQ(After(FuseResiduals, Sum(Apply("relu {}", x), layer)), "relu linear");
}

TEST_F(PassTest, ResidualFusesAcrossStridesThatAlwaysGiveOneSize) {
  const std::string x = Image();
  const std::string main = Conv(Conv(x, "stride: 2 padding: 1"));
  EXPECT_EQ(After(FuseResiduals, Sum(main, Conv(x, "stride: 2", 1))), "conv2d conv2d conv2d");
}

TEST_F(PassTest, SumThatMayBroadcastStays) {
  Output(Sum(Linear(Rows()), Input({1, 4}, "? 4")));
  const std::string x = Input({1, 4, 3}, "batch 4 length");
  EXPECT_EQ(After(FuseResiduals, Sum(Conv(x, ""), x)), "linear add conv1d add");
}

TEST_F(PassTest, ActivationsFuseAfterAndBefore) {
  for (const char* op : {"relu {}", "leaky_relu { negative_slope: 0.3 }", "gelu {}", "silu {}",
                         "gelu { approximate: true }", "tanh {}", "sigmoid {}"}) {
    Output(Apply(op, Linear(Apply(op, Rows()))));
  }
  const std::string both = Apply("tanh {}", Conv(Apply("relu {}", Image())));
  EXPECT_EQ(After(FuseActivations, Apply("relu {}", both)),
            "linear linear linear linear linear linear linear conv2d relu");
}

TEST_F(PassTest, ProjectionsOfOneInputMerge) {
  const std::string x = Tokens();
  const auto project = [&](const Shapes& weights) {
    return Apply("linear { layout: PYTORCH }", x, weights);
  };
  Output(Attend(x));
  const Wiring parts = {{"query", project({{"weight", {6, 4}}})},
                        {"key", project({{"weight", {6, 4}}, {"bias", {6}}})},
                        {"value", project({{"weight", {6, 4}}, {"bias", {6}}})}};
  EXPECT_EQ(After(MergeProjections, Add("attention { n_heads: 3 }", parts)),
            "linear attention linear attention");
}

TEST_F(PassTest, ProjectionsOfTwoInputsStay) {
  const std::string memory = Tokens();
  const Wiring parts = {
      {"query", Linear(Tokens())}, {"key", Linear(memory)}, {"value", Linear(memory)}};
  EXPECT_EQ(After(MergeProjections, Add("attention { n_heads: 2 }", parts)),
            "linear linear linear attention");
}

TEST_F(PassTest, ChannelsStayLastFromEndToEnd) {
  const std::string x = Apply("max_pool2d { kernel_size: 2 }", Norm(Conv(Image())));
  std::string y = Apply("mul {}", Sum(Conv(Apply("relu {}", x)), x), {{"weight", {4, 3, 1}}});
  y = Apply("slice { dim: -1 end: 2 }", Add("cat { dim: 1 }", {{"x", y}, {"x1", x}}));
  EXPECT_EQ(After(LayOut, Apply("mean_dim { dim: 2 keep_dim: false }", Conv(y))),
            "permute conv2d batch_norm max_pool2d relu conv2d add mul cat slice conv2d mean_dim "
            "permute");
}

TEST_F(PassTest, ConvolutionDropsPaddingThatOnlyUnpooledCellsRead) {
  const std::string y =
      Apply("max_pool2d { kernel_size: 2 }", Conv(Input({2, 4, 7, 9}, "batch 4 7 9")));
  EXPECT_EQ(After(CropToPools, y), "conv2d max_pool2d");
  Graph graph = MakeGraph();
  CropToPools(graph);
  EXPECT_EQ(graph.values[graph.nodes[0].y()].spec().shape, (Shape{kUnknownSize, 4, 6, 8}));
}

TEST_F(PassTest, ConvolutionWithoutPaddingHasItsInputCropped) {
  const auto wide = [&](std::string_view op, const Shape& x, const char* axes) {
    return Apply(op, Input(x, axes), {{"weight", {32, 4, 3, 3}}});
  };
  Output(Apply("max_pool2d { kernel_size: 2 }", wide("conv2d {}", {2, 4, 7, 7}, "batch 4 7 7")));
  const std::string y =
      wide("conv2d { stride: [2, 1] dilation: [1, 2] padding: [1, 0] channels_last: true }",
           {2, 9, 10, 4}, "batch 9 10 4");
  EXPECT_EQ(After(CropToPools, Apply("avg_pool2d { kernel_size: 3 channels_last: true }", y)),
            "slice slice conv2d max_pool2d slice conv2d avg_pool2d");
}

TEST_F(PassTest, ConvolutionStaysWholeIfItsLastCellsMayBeRead) {
  const auto wide = [&](const std::string& x) {
    return Apply("conv2d {}", x, {{"weight", {32, 4, 3, 3}}});
  };
  const std::string x = Input({2, 4, 7, 7}, "batch 4 7 7");
  const std::string shown = wide(x);
  Output(shown);
  Output(Apply("max_pool2d { kernel_size: 2 }", shown));
  Output(Apply("max_pool2d { kernel_size: 2 ceil_mode: true }", wide(x)));
  Output(Apply("max_pool2d { kernel_size: 2 padding: 1 }", wide(x)));
  EXPECT_EQ(After(CropToPools, Apply("max_pool2d { kernel_size: 2 }", wide(Image()))),
            "conv2d max_pool2d conv2d max_pool2d conv2d max_pool2d conv2d max_pool2d");
}

TEST_F(PassTest, TransposesAroundAConvolutionVanish) {
  const std::string y = Apply("transpose {}", Conv(Apply("transpose {}", Tokens())));
  EXPECT_EQ(After(LayOut, Linear(Apply("gelu {}", y))), "conv1d gelu linear");
}

TEST_F(PassTest, LoneConvolutionTransposesForItself) {
  EXPECT_EQ(After(LayOut, Conv(Image())), "conv2d");
}

TEST_F(PassTest, TransposesInARowBecomeOneOrNone) {
  const std::string turned = Apply("permute { axes: [1, -1, 0, 2] }", Image());
  Output(Apply("transpose { dims: [0, 2] }", turned));
  const std::string back = Apply("permute { axes: [2, 0, 3, 1] }", turned);
  EXPECT_EQ(After(CancelTransposes, back), "permute permute");
}

TEST_F(PassTest, PaddingIsSkippedUpToAMaskedMean) {
  const std::string keep = Keep();
  const std::string x = Apply("tanh {}", Tokens());
  const std::string y = Apply("softmax {}", Sum(Attend(x, {{"mask_keep", keep}}), x));
  EXPECT_EQ(After(SkipPadding, Pool(y, keep)),
            "tanh find_tokens pack_tokens linear linear linear attention add softmax unpack_tokens "
            "mean_dim");
}

TEST_F(PassTest, FirstPositionIsRightEvenWhenItIsPadding) {
  for (const char* port : {"mask_keep", "mask_pad"}) {
    const Wiring mask = {{port, Keep()}};
    const std::string y = Attend(Attend(Tokens(), mask, "causal: true"), mask, "causal: true");
    Output(Apply("slice { dim: 1 end: 1 }", y));
  }
  const std::string ops = After(SkipPadding, Rows());
  EXPECT_THAT(ops, testing::ContainsRegex("unpack_tokens slice.*unpack_tokens slice"));
}

TEST_F(PassTest, PaddingThatSomeoneCanSeeIsComputed) {
  const std::string keep = Keep();
  const Wiring mask = {{"mask_keep", keep}};
  Output(Attend(Tokens(), mask));
  Output(Apply("mean_dim { dim: 1 }", Attend(Tokens(), mask)));
  Output(Apply("slice { dim: 1 start: -1 }", Attend(Tokens(), mask)));
  Output(Add("mean_dim { dim: 1 }",
             {{"x", Apply("softmax { dim: 1 }", Attend(Tokens(), mask))}, {"mask_keep", keep}}));
  Output(Pool(Attend(Tokens()), keep));
  EXPECT_THAT(After(SkipPadding, Pool(Attend(Tokens(), mask, "min_float: -1"), keep)),
              testing::Not(testing::HasSubstr("tokens")));
}

TEST_F(PassTest, PaddingThatAnOutputShowsIsSkippedOnlyIfItIsUnread) {
  const std::string keep = Keep();
  EXPECT_THAT(After(SkipUnreadPadding, Attend(Tokens(), {{"mask_keep", keep}})),
              testing::EndsWith("attention unpack_tokens"));
  Graph graph = MakeGraph();
  Tensor expected = Sketch::Run(graph)[0];
  // A sequence that begins with padding is kept whole, and so is the padding between tokens.
  for (const int position : {2, 3}) {
    std::ranges::fill(expected.mutable_values<float>().subspan(4 * position, 4), 0);
  }
  SkipUnreadPadding(graph);
  context.padding_unread = true;
  EXPECT_TRUE(Agree(Sketch::Run(graph), {expected}));
}

TEST_F(PassTest, EmptyBatchOrSequenceSurvivesPacking) {
  for (const Shape& grid : {Shape{0, 3}, Shape{2, 0}}) {
    const std::string keep = Input(MakeTensor(DType::kBool, grid, {}), "? ?");
    const std::string y = Attend(Input({grid[0], grid[1], 4}, "? ? 4"), {{"mask_keep", keep}});
    Output(Apply("slice { dim: 1 end: 1 }", y));
  }
  EXPECT_THAT(After(SkipPadding, Rows()), testing::HasSubstr("find_tokens"));
}

TEST_F(PassTest, EachSequenceIsFoundFromItsFirstTokenToItsLast) {
  const auto module = Module::CreateInternal(kFindTokens.name, kFindTokens.definition);
  Plan plan;
  const Tensor keep = request().at(Keep());
  const Plan::Values inputs = {{"mask_keep", plan.AddInput(keep.spec())}};
  EXPECT_THAT(plan.SetOutputs(Must(plan.AddStep("", *module, inputs, {})), {}), IsOk());
  const NamedTensors found = Must(plan.Run({keep}, context));
  EXPECT_THAT(Doubles(found.at("lengths")), testing::ElementsAre(2, 4, 2, 4, 4));
  EXPECT_THAT(Doubles(found.at("starts")), testing::ElementsAre(0, 0, 2, 0, 0));
  EXPECT_THAT(Doubles(found.at("rows")),
              testing::ElementsAre(0, 1, 4, 5, 6, 7, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19));
}

class SelectionTest : public PassTest {
 protected:
  static constexpr std::string_view kFirst = "slice { dim: 1 end: 1 }";

  std::string Layer(const std::string& x, const Wiring& masks, std::string_view attributes = "") {
    const std::string y = Apply("layer_norm {}", Sum(Linear(Attend(x, masks, attributes)), x));
    return Sum(Linear(Apply("gelu {}", Linear(y))), y);
  }

  // The ops that run on one position, once `value` is an output. All the passes together must
  // change no result either.
  std::string Narrowed(const std::string& value) {
    After(SelectPositionsEarly, value);
    EXPECT_TRUE(Agree(Sketch::Run(*MakeGraph(/*passes=*/true), request()),
                      Sketch::Run(*MakeGraph(/*passes=*/false), request())))
        << text();
    Graph graph = MakeGraph();
    SelectPositionsEarly(graph);
    // The shapes are those that the ops themselves infer for the request.
    Plan plan;
    std::map<int, Plan::Value> planned;
    for (const auto& [name, input] : graph.inputs) {
      planned[input] = plan.AddInput(request().at(name).spec());
    }
    std::vector<std::unique_ptr<Module>> modules;
    std::vector<std::string> narrow;
    for (const Node& node : graph.nodes) {
      Plan::Values inputs;
      for (const auto& [port, input] : node.inputs) inputs.Add(port, planned.at(input));
      modules.push_back(Must(node.Outliner()));
      planned[node.y()] = Must(plan.AddStep("", *modules.back(), inputs, {})).at("y");
      const Shape& y = plan.spec(planned[node.y()]).shape;
      if (y.size() == 3 && y[1] == 1) narrow.emplace_back(OpName(node.op));
    }
    return absl::StrJoin(narrow, " ");
  }
};

TEST_F(SelectionTest, LastLayerKeepsOnlyKeysAndValuesWhole) {
  const Wiring mask = {{"mask_keep", Keep()}};
  EXPECT_EQ(Narrowed(Apply(kFirst, Layer(Layer(Tokens(), mask), mask))),
            "slice linear attention linear add layer_norm linear gelu linear add");
}

TEST_F(SelectionTest, FirstTokenUnderAMaskIsFoundForEachSequence) {
  Wiring inputs = {{"mask_keep", Keep()}};
  inputs["x"] = Layer(Layer(Tokens(), inputs), inputs);
  // A mask that is made after the layers.
  inputs["mask_pool"] = Apply("flip { axes: 1 }", inputs["mask_keep"]);
  EXPECT_EQ(Narrowed(Add("first_dim { dim: 1 keep_dim: false }", inputs)),
            "first_dim linear attention linear add layer_norm linear gelu linear add");
}

TEST_F(SelectionTest, OnlyPositionZeroPassesACausalAttention) {
  const Wiring mask = {{"mask_keep", Keep()}};
  const auto attended = [&] { return Linear(Attend(Tokens(), mask, "causal: true")); };
  Output(Apply(kFirst, attended()));
  Output(Apply("slice { dim: 1 start: -1 }", attended()));
  Output(Apply(R"(slice { dim: -2 start_at: "2" end_at: "3" })", attended()));
  EXPECT_EQ(Narrowed(Add("first_dim { dim: 1 }", {{"x", attended()}, *mask.begin()})),
            "slice linear attention linear slice linear slice linear first_dim linear");
}

TEST_F(SelectionTest, MaskOfEachQueryIsSelectedToo) {
  const Tensor hidden = MakeTensor(DType::kBool, {1, 3, 3}, {0, 1, 1, 0, 0, 0, 1, 0, 0});
  const Wiring mask = {{"mask_attn", Input(hidden, "1 n n")}};
  const auto attended = [&] { return Linear(Attend(Input({1, 3, 4}, "1 n 4"), mask)); };
  Output(Apply("slice { dim: 1 start: -1 }", attended()));
  // first_dim takes only floats.
  EXPECT_EQ(Narrowed(Apply("first_dim { dim: 1 }", attended())),
            "slice linear slice attention linear first_dim linear");
}

TEST_F(SelectionTest, PositionsThatSomeoneReadsAreComputed) {
  const std::string keep = Keep();
  const std::string shown = Linear(Tokens());
  Output(shown).Output(Apply(kFirst, shown));
  const std::string twice = Linear(Tokens());
  Output(Apply(kFirst, twice)).Output(Apply("slice { dim: 1 start: -1 }", twice));
  Output(Apply(kFirst, Apply("softmax { dim: 1 }", Linear(Tokens()))));
  Output(Apply(kFirst, Apply("add {}", Linear(Input({2, 3, 4}, "2 3 4")), {{"weight", {3, 4}}})));
  Output(Apply(kFirst, Sum(Linear(Tokens()), Input({5, 4, 4}, "batch ? 4"))));
  EXPECT_EQ(Narrowed(Add("last_dim { dim: 1 }", {{"x", Linear(Tokens())}, {"mask_keep", keep}})),
            "slice slice slice slice slice slice last_dim");
}

TEST_F(SelectionTest, EmptyBatchOrSequenceHasNoFirstPosition) {
  for (const Shape& grid : {Shape{0, 3}, Shape{2, 0}}) {
    const Wiring mask = {{"mask_keep", Input(MakeTensor(DType::kBool, grid, {}), "? ?")}};
    Output(Apply(kFirst, Layer(Layer(Input({grid[0], grid[1], 4}, "? ? 4"), mask), mask)));
  }
  EXPECT_THAT(Narrowed(Rows()), testing::StartsWith("slice linear attention"));
}

TEST_F(SelectionTest, PaddingIsStillSkippedBeforeTheSelection) {
  const Wiring mask = {{"mask_keep", Keep()}};
  EXPECT_EQ(After([](Graph& graph) { RunPasses(graph); },
                  Apply(kFirst, Attend(Attend(Tokens(), mask), mask))),
            "find_tokens pack_tokens linear attention linear linear unpack_tokens slice linear "
            "unpack_tokens unpack_tokens attention");
}

TEST_F(PassTest, PrecisionGoesToTheLayersThatHaveItAndDoNotSayOtherwise) {
  Output(Linear(Rows())).Output(Conv(Image()));
  Output(Apply("linear { fusion { precision: FP32 } }", Rows(), {{"weight", {4, 4}}}));
  for (const v1::DataType precision : {v1::BF16, v1::INT8}) {
    Graph graph = MakeGraph();
    std::vector<Warning> warnings;
    const DType wanted = *DTypeFromNumber(precision);
    const DType given = Must(ApplyPrecision(precision, graph, warnings));
    const auto of = [&](int node) {
      return DTypeFromNumber(FusionOf(graph.nodes[node].op).precision()).value_or(DType::kFp32);
    };
    EXPECT_EQ(given, EffectivePrecision(wanted));
    EXPECT_EQ(warnings.size(), given == wanted ? 0 : 1);
    EXPECT_EQ(of(0), given);
    EXPECT_EQ(of(1), precision == v1::BF16 ? given : DType::kFp32);
    EXPECT_EQ(of(2), DType::kFp32);
  }
}

TEST_F(PassTest, RefusalSpeaksOfTheNodesAsWritten) {
  const auto graph = Output(Norm(Conv(Conv(Image()), ""))).MakeGraph(/*passes=*/true);
  const NamedSpecs small = {{"in0", {DType::kFp32, {1, 4, 2, 9}}}};
  EXPECT_THAT(graph->MakePlan(small, {}, {}), IsInvalid(R"(node 2 "n2": conv2d)"));
  EXPECT_EQ(graph->MakePlan(small, {}, {}).status(),
            MakeGraph(/*passes=*/false)->MakePlan(small, {}, {}).status());
}

}  // namespace
}  // namespace kiln::test
