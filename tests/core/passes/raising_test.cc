#include <gtest/gtest.h>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/ops/registry.h"
#include "core/passes/passes.h"
#include "tests/support/sketch.h"

namespace kiln::test {
namespace {

class RaisingTest : public testing::Test, public Sketch {
 protected:
  // The ops that the passes leave, once `value` is an output. They must give what the others gave.
  std::string Raised(const std::string& value, size_t max_bytes = 1 << 30) {
    Graph graph = Output(value).MakeGraph();
    const std::vector<Tensor> before = Sketch::Run(graph);
    RaisePrimitives(graph, {}, max_bytes, context);
    RunPasses(graph);
    EXPECT_TRUE(Agree(Sketch::Run(graph), before)) << text();
    return absl::StrJoin(graph.nodes, " ", [](std::string* text, const Node& node) {
      absl::StrAppend(text, OpName(node.op));
    });
  }

  std::string Of(std::string_view op, const std::string& x) { return Add(op, {{"x", x}}); }
  std::string Of(std::string_view op, const std::string& x, const std::string& other) {
    return Add(op, {{"x", x}, {"other", other}});
  }
  std::string Stored(const Shape& shape) { return Add("constant {}", {}, {{"weight", shape}}); }
  std::string Sequences() { return Input({2, 3, 4}, "batch length 4"); }

  // With one head, whose keys `hidden` [batch, length] hides.
  std::string Attended(const std::string& x, const std::string& hidden) {
    const std::string scores = Of("matmul {}", x, Of("transpose {}", x));
    const std::string mask = Of("unsqueeze { dim: 1 }", hidden);
    const std::string masked = Add("where { scalar: -1e4 }", {{"x", scores}, {"mask", mask}});
    return Of("matmul {}", Of("softmax {}", masked), x);
  }
  std::string Hidden() {
    return Input(MakeTensor(DType::kBool, {2, 3}, {0, 0, 1, 0, 0, 0}), "batch length");
  }
};

TEST_F(RaisingTest, ComputedMatrixBecomesALinearLayerWithItsBias) {
  const std::string matrix = Of("transpose {}", Of("tanh {}", Stored({5, 4})));
  EXPECT_EQ(Raised(Of("add {}", Stored({5}), Of("matmul {}", Sequences(), matrix))), "linear");
}

TEST_F(RaisingTest, ConstantsBeyondTheBudgetAreLeftForRequests) {
  EXPECT_EQ(Raised(Of("add {}", Sequences(), Of("tanh {}", Stored({4}))), /*max_bytes=*/15),
            "tanh add");
}

TEST_F(RaisingTest, ConstantThatIsAnOutputOrAViewStays) {
  const std::string x = Sequences();
  const std::string stored = Stored({1, 4});
  Output(stored);
  EXPECT_EQ(Raised(Add("expand { shape: ['like[0]', '4'] }", {{"x", stored}, {"like", x}})),
            "constant expand");
}

TEST_F(RaisingTest, ValueThatIsComputedTwiceIsComputedOnce) {
  const std::string x = Sequences();
  Output(Of("sub { scalar: 2 }", Of("exp {}", x)));
  EXPECT_EQ(Raised(Of("sub { scalar: 2 reverse: true }", Of("exp {}", x))), "exp sub sub");
}

TEST_F(RaisingTest, ReshapesCancelOnlyIfTheFirstCannotFail) {
  const std::string x = Input({2, 4}, "batch length");
  const auto back = [&](const std::string& from) {
    return Add("reshape { sizes: ['like[0]', 'like[1]'] }", {{"x", from}, {"like", x}});
  };
  Output(Of("exp {}", back(Of("reshape { sizes: 'x[0] * x[1]' }", x))));
  EXPECT_EQ(Raised(back(Of("reshape { sizes: ['x[0]', 'x[1] / 2', '2'] }", x))),
            "exp reshape reshape");
}

TEST_F(RaisingTest, SliceIsDroppedOnlyIfItsEndIsSurelyTheAxisSize) {
  const std::string x = Input({2, 3}, "rows columns");
  const auto up_to = [&](std::string_view end) {
    return Of(absl::StrCat("slice { dim: 1 end_at: '", end, "' }"), x);
  };
  for (const char* whole : {"x[0] - (x[0] - x[1])", "(x[1] + x[0]) - x[0]", "x[1] - x[0] + x[0]",
                            "x[1] * 6 * x[0] / (x[0] * 3) / 2", "x[1] + 4 - 4"}) {
    Output(up_to(whole));
  }
  Output(up_to("x[1] - (x[1] - x[0])"));
  EXPECT_EQ(Raised(up_to("x[1] / 2 * 2")), "slice slice");
}

TEST_F(RaisingTest, NormKeepsAScaleThatVariesAlongAnotherAxis) {
  const std::string x = Input({2, 4, 4}, "batch 4 4");
  const std::string mean = Of("mean_dim { dim: 2 }", Of("mul {}", x, x));
  const std::string y = Of("mul {}", x, Of("powf { scalar: -0.5 }", Of("add { scalar: 1 }", mean)));
  EXPECT_EQ(Raised(Of("mul {}", y, Stored({4, 1}))), "rms_norm mul");
}

TEST_F(RaisingTest, OneHeadWithoutAScaleIsAttention) {
  EXPECT_EQ(Raised(Attended(Sequences(), Hidden())), "mul attention");
}

TEST_F(RaisingTest, RaisedAttentionLetsRequestsOfDifferentLengthsBatch) {
  const std::string x = Sequences();
  const std::string table =
      Add("slice { dim: 0 end_at: 'like[1]' }", {{"x", Stored({9, 4})}, {"like", x}});
  Output(Attended(Of("add {}", x, table), Hidden()));
  EXPECT_EQ(MakeGraph(/*passes=*/true)->batching().value().inputs[1].padding, 1);
  EXPECT_EQ(MakeGraph(/*passes=*/false)->batching().value().inputs[1].length, std::nullopt);
}

TEST_F(RaisingTest, TableThatIsReadFromItsEndPreventsPadding) {
  const std::string x = Sequences();
  const std::string table =
      Add("slice { dim: 0 start_at: '9 - like[1]' }", {{"x", Stored({9, 4})}, {"like", x}});
  const std::string fitted =
      Add("reshape { sizes: ['like[1]', '4'] }", {{"x", table}, {"like", x}});
  Output(Attended(Of("add {}", x, fitted), Hidden()));
  EXPECT_EQ(MakeGraph(/*passes=*/true)->batching().value().inputs[1].length, std::nullopt);
}

}  // namespace
}  // namespace kiln::test
