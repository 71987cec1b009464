#include "core/engine/slices.h"

#include <gtest/gtest.h>

#include <string_view>
#include <vector>

#include "tests/support/engine_fixture.h"

namespace kiln::test {
namespace {

// Spreads each element of x over 1,000, and takes their mean, so y is x + 1.
constexpr std::string_view kSpreadingNodes = R"(
    node { op { unsqueeze { dim: 2 } } inputs { key: "x" value: "x" } }
    node { op { add {} } weights: "norm.gamma" } node { op { mean_dim { dim: 2 } } })";

class SlicesTest : public EngineTest {
 protected:
  void ServeSpreading(std::string_view axes, std::string_view more = "") {
    limits.admitted_bytes = 1'600'000;
    Put("wide/1/model.safetensors", NormFile(0, 1000));
    Put("wide/1/model.pbtxt",
        absl::StrCat(R"(format: 1 record: "model.safetensors" output { name: "y" }
                        input { name: "x" dtype: FP32 shape: [-1, -1] axes: )",
                     axes, "}", kSpreadingNodes, more));
    Serve();
  }

  void ExpectSlicedAndRight(const Shape& shape) {
    const Tensor x = RandomTensor(DType::kFp32, shape, 1);
    std::vector<double> expected = Doubles(x);
    for (double& value : expected) value += 1;
    Job job{.request = InferOn("wide", x)};
    absl::Notification done;
    Submit(job, [&] { done.Notify(); });
    done.WaitForNotification();
    ASSERT_THAT(job.response.status, IsOk());
    EXPECT_GT(job.slices, 1);
    EXPECT_TRUE(IsClose(job.response.outputs.at("y"), expected, 1e-5));
  }
};

TEST_F(SlicesTest, RequestWhoseWholeScratchWouldNotFitIsAnswered) {
  ServeSpreading(R"(["batch", ""])");
  for (const int64_t rows : {17, 1000, 1001}) ExpectSlicedAndRight({rows, 3});
  // One row takes more than a slice aims at.
  ExpectSlicedAndRight({5, 100});
}

TEST_F(SlicesTest, BatchMayBeAnyAxis) {
  ServeSpreading(R"(["", "batch"])");
  ExpectSlicedAndRight({3, 2003});
}

TEST_F(SlicesTest, GraphThatMixesRowsIsNeverSliced) {
  ServeSpreading(R"(["batch", ""])", "node { op { softmax { dim: 0 } } }");
  EXPECT_THAT(Call(InferOn("wide", Rows(1000))),
              Fails(absl::StatusCode::kResourceExhausted, R"(model "wide")", "needs"));
}

}  // namespace
}  // namespace kiln::test
