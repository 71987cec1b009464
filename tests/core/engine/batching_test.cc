#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "core/errors/refusal.h"
#include "tests/support/engine_fixture.h"
#include "tests/support/records.h"

namespace kiln::test {
namespace {

constexpr std::string_view kRowsInput =
    R"(input { name: "x" dtype: FP32 shape: [-1, -1] axes: ["batch", ""] })";

// The batch is the second axis of `t`.
constexpr std::string_view kRowsNodes = R"(
  output { name: "y" } output { name: "t" }
  node { name: "y" op { softmax {} } }
  node { name: "t" op { transpose {} } })";

constexpr std::string_view kTokensManifest = R"(format: 1
  record: "model.safetensors"
  input { name: "ids" dtype: INT64 shape: [-1, -1] axes: ["batch", "length"] }
  input { name: "pad" dtype: INT32 shape: [-1, -1] axes: ["batch", "length"] }
  output { name: "tokens" } output { name: "mean" }
  node { weights: "table" op { embedding {} } inputs { key: "x" value: "ids" } }
  node { name: "tokens" op { attention { n_heads: 2 } } inputs { key: "mask_pad" value: "pad" } }
  node { name: "mean" op { mean_dim { dim: 1 } } inputs { key: "mask_pad" value: "pad" } })";

// An id of 0 is padding.
Request Sentences(int64_t rows, const std::vector<double>& ids) {
  std::vector<double> pad = ids;
  for (double& id : pad) id = id == 0 ? 1 : 0;
  const Shape shape = {rows, std::ssize(ids) / rows};
  return {.model = "tokens",
          .inputs = {Sent("pad", MakeTensor(DType::kInt32, shape, pad)),
                     Sent("ids", MakeTensor(DType::kInt64, shape, ids))}};
}

class BatchingTest : public EngineTest {
 protected:
  BatchingTest() {
    limits.batch_time = absl::InfiniteDuration();
    PutRows("rows/1", kRowsNodes);
    Put("tokens/1/model.pbtxt", kTokensManifest);
    const Tensor table = RandomTensor(DType::kFp32, {10, 12}, 1);
    Put("tokens/1/model.safetensors",
        Must(SerializeRecord(Must(MakeRecord({{"table.weight", table}})), {})));
  }

  void PutRows(const std::string& version, std::string_view nodes) {
    Put(version + "/model.pbtxt", absl::StrCat("format: 1 ", kRowsInput, nodes));
  }

  Job& Add(const Request& request) {
    requests.push_back(request);
    Job& job = jobs.emplace_back();
    job.request = request;
    return job;
  }

  Job& AddRows(int64_t rows, int64_t width = 3, std::string model = "rows") {
    return Add(InferOn(std::move(model), RandomTensor(DType::kFp32, {rows, width}, jobs.size())));
  }

  // Queues the jobs, and expects each that succeeds to get what it does alone. Returns their batch
  // sizes, with "!" for a failure.
  std::string RunAll() {
    Queue(jobs);
    std::string sizes;
    for (size_t i = 0; i < jobs.size(); ++i) {
      const Response& response = jobs[i].response;
      absl::StrAppend(&sizes, response.status.ok() ? absl::StrCat(response.batch_size) : "!");
      if (response.status.ok()) ExpectAsAlone(requests[i], response);
    }
    return sizes;
  }

  void ExpectAsAlone(const Request& request, const Response& response) {
    Job alone{.request = request};
    absl::Notification done;
    Submit(alone, [&] { done.Notify(); });
    done.WaitForNotification();
    ASSERT_EQ(response.outputs.names(), alone.response.outputs.names());
    for (const auto& [name, expected] : alone.response.outputs) {
      ASSERT_EQ(response.outputs.at(name).spec(), expected.spec());
      EXPECT_TRUE(IsClose(response.outputs.at(name), Doubles(expected), 1e-5)) << name;
    }
    EXPECT_EQ(response.warnings.size(), alone.response.warnings.size());
    EXPECT_TRUE(response.queue_time && response.compute_time);
  }

  std::vector<Request> requests;
  std::deque<Job> jobs;
};

TEST_F(BatchingTest, RequestsOfEqualSizesJoinPastOthers) {
  Serve();
  for (const auto& [rows, width] : {std::pair(1, 3), {2, 5}, {4, 3}, {0, 3}, {1, 5}, {2, 3}}) {
    AddRows(rows, width);
  }
  EXPECT_EQ(RunAll(), "320100");
}

TEST_F(BatchingTest, EachRequestGetsTheOutputsThatItWants) {
  Serve();
  using Names = std::vector<std::string>;
  for (const Names& wanted : {Names{"mean"}, Names{"tokens"}, Names{"mean", "tokens"}}) {
    Request request = Sentences(1, {1, 2, 3.0 + jobs.size()});
    request.outputs = wanted;
    Add(request);
  }
  EXPECT_EQ(RunAll(), "300");
}

TEST_F(BatchingTest, InputsAreJoinedAlongAnyAxisFromAnyPieces) {
  Put("bytes/1/model.pbtxt", R"(format: 1 output { name: "y" }
      input { name: "x" dtype: UINT8 shape: [-1, -1] axes: ["", "batch"] }
      node { op { slice { dim: 0 start: 1 } } })");
  Serve();
  for (const int64_t rows : {1, 3, 1}) {
    std::vector<double> values(5000 * rows);
    for (size_t i = 0; i < values.size(); ++i) values[i] = (i + jobs.size()) % 251;
    Add(InferOn("bytes", MakeTensor(DType::kUint8, {5000, rows}, values)));
  }
  ASSERT_FALSE(jobs[1].request.inputs[0].data.TryFlat());
  EXPECT_EQ(RunAll(), "300");
}

TEST_F(BatchingTest, BatchHasAtMostTheLargestSize) {
  limits.batch_size = 4;
  Serve();
  for (const int rows : {2, 3, 1, 4, 1, 1, 9}) AddRows(rows);
  EXPECT_EQ(RunAll(), "3201001");
}

TEST_F(BatchingTest, BatchTakesAtMostTheLongestTime) {
  limits.batch_time = absl::Hours(7);
  Serve();
  Must(repository.Find("rows", std::nullopt))->graph->pace().seconds_per_element = 3600;
  for (int i = 0; i < 3; ++i) AddRows(1);
  EXPECT_EQ(RunAll(), "201");
}

TEST_F(BatchingTest, BatchPutsNoDeadlineAtRisk) {
  Serve();
  Must(repository.Find("rows", std::nullopt))->graph->pace().seconds_per_element = 3600;
  for (const int hours : {19, 11, 99, 99, 99})
    AddRows(1).deadline = absl::Now() + absl::Hours(hours);
  EXPECT_EQ(RunAll(), "32000");
}

TEST_F(BatchingTest, UnwantedRequestsLeaveTheRestTogether) {
  Serve();
  const std::atomic<bool> left = true;
  for (int i = 0; i < 5; ++i) AddRows(1);
  jobs[0].cancelled = &left;
  jobs[2].deadline = absl::Now();
  EXPECT_EQ(RunAll(), "!3!00");
  EXPECT_EQ(RefusalReason(jobs[0].response.status), "cancelled");
  EXPECT_EQ(RefusalReason(jobs[2].response.status), "expired");
}

TEST_F(BatchingTest, VersionsAreKeptApart) {
  Serve();
  for (int i = 0; i < 2; ++i) AddRows(1);
  Job later{.request = requests.front()};
  absl::Notification done;
  Queue(jobs, [&] {
    PutRows("rows/2", kRowsNodes);
    EXPECT_THAT(loader->Load(Name("rows")), IsOk());
    Submit(later, [&] { done.Notify(); });
  });
  done.WaitForNotification();
  EXPECT_EQ(jobs[0].response.batch_size, 2);
  EXPECT_EQ(later.response.batch_size, 1);
  EXPECT_EQ(later.response.model->version, 2);
}

TEST_F(BatchingTest, GraphThatMixesRowsRunsEachRequestAlone) {
  PutRows("mixes/1", R"(output { name: "y" } node { op { softmax { dim: 0 } } })");
  Serve();
  for (int i = 0; i < 3; ++i) AddRows(2, 3, "mixes");
  EXPECT_EQ(RunAll(), "111");
}

TEST_F(BatchingTest, MaskedSequencesArePaddedAndCutBack) {
  Serve();
  Add(Sentences(1, {1, 2, 3}));
  Add(Sentences(2, {4, 5, 6, 7, 8, 9, 0, 1, 0, 0}));
  Add(Sentences(1, {3, 3}));
  // It would make the batch mostly padding.
  Add(Sentences(1, std::vector<double>(40, 2)));
  EXPECT_EQ(RunAll(), "3001");
}

TEST_F(BatchingTest, SequenceThatBeginsWithPaddingIsNeverExtended) {
  Serve();
  Add(Sentences(2, {1, 2, 3, 0, 0, 0}));
  Add(Sentences(1, {1, 2, 3, 4}));
  Add(Sentences(1, {5, 6}));
  Add(Sentences(1, {0, 0}));
  EXPECT_EQ(RunAll(), "2101");
}

// One attention over `qkv`, whose tokens each have a query, a key and a value of one number.
class PaddingTest : public BatchingTest {
 protected:
  void ServeAttention(std::string_view attributes, bool masked = true) {
    Put("attends/1/model.pbtxt",
        absl::StrCat(R"(format: 1 output { name: "y" } output { name: "mean" }
        input { name: "qkv" dtype: FP32 shape: [-1, -1, 3] axes: ["batch", "length", ""] }
        input { name: "pad" dtype: BOOL shape: [-1, -1] axes: ["batch", "length"] }
        node { name: "y" op { attention { n_heads: 1 )",
                     attributes, R"( } } inputs { key: "query" value: "qkv" })",
                     masked ? R"(inputs { key: "mask_pad" value: "pad" })" : "", R"( }
        node { name: "mean" op { mean_dim { dim: 1 } } inputs { key: "mask_pad" value: "pad" } })"));
    Serve();
  }

  // Every score is -size * size.
  void AddTokens(int64_t length, double size) {
    std::vector<double> qkv;
    for (int64_t i = 0; i < length; ++i) qkv.insert(qkv.end(), {size, -size, size});
    const std::vector<double> pad(length);
    Add({.model = "attends",
         .inputs = {Sent("qkv", MakeTensor(DType::kFp32, {1, length, 3}, qkv)),
                    Sent("pad", MakeTensor(DType::kBool, {1, length}, pad))}});
  }

  std::string RunLowScores() {
    for (const int length : {3, 2, 3, 2}) AddTokens(length, 101);
    std::string sizes = RunAll();
    EXPECT_TRUE(IsClose(jobs[1].response.outputs.at("y"), std::vector{101.0, 101.0}, 1e-6));
    return sizes;
  }
};

TEST_F(PaddingTest, PaddingThatWouldHaveWeightIsNotAdded) {
  ServeAttention("");
  EXPECT_EQ(RunLowScores(), "2200");
}

TEST_F(PaddingTest, NorIsItAddedBehindACausalMask) {
  ServeAttention("causal: true", /*masked=*/false);
  EXPECT_EQ(RunLowScores(), "2200");
}

TEST_F(PaddingTest, LowScoresArePaddedIfHiddenKeysScoreLowerStill) {
  ServeAttention("min_float: -inf");
  EXPECT_EQ(RunLowScores(), "4000");
}

TEST_F(PaddingTest, ShiftedQuietSoftmaxGivesPaddingNoWeight) {
  ServeAttention("quiet_softmax: true quiet_softmax_shifted: true");
  for (const int length : {3, 2}) AddTokens(length, 101);
  EXPECT_EQ(RunAll(), "11");
  EXPECT_TRUE(IsClose(jobs[1].response.outputs.at("mean"), std::vector{101.0 * 2 / 3}, 1e-6));
}

TEST_F(BatchingTest, BadRequestFailsAlone) {
  Serve();
  for (const double id : {1, 2, 3, 4, 5, 77, 7, 8}) Add(Sentences(1, {1, id}));
  EXPECT_EQ(RunAll(), "40001!20");
  EXPECT_THAT(jobs[5].response.status,
              IsInvalid(R"(model "tokens": input "ids" has the id 77 at [0, 1])"));
}

TEST_F(BatchingTest, WarningGoesOnlyToItsOwnRequest) {
  PutRows("warns/1", R"(output { name: "y" } node { op { quantize { min_range: 0 max_range: 1 } } }
                        node { op { dequantize {} } })");
  Serve();
  for (const double x : {0.5, std::nan(""), 1.0}) {
    Add(InferOn("warns", MakeTensor(DType::kFp32, {1, 1}, {x})));
  }
  EXPECT_EQ(RunAll(), "111");
  EXPECT_EQ(jobs[1].response.warnings.size(), 1);
}

TEST_F(BatchingTest, BatchStaysWithinWhatItsRequestsReserved) {
  // Those that want the small output have reserved too little to be given the wide one too.
  Put("wide/1/model.safetensors", NormFile(0, 1000));
  PutRows("wide/1", R"(record: "model.safetensors" output { name: "small" } output { name: "wide" }
      node { name: "small" op { relu {} } } node { op { add {} } weights: "norm.gamma" }
      node { name: "wide" op { relu {} } })");
  Serve();
  for (const char* wanted : {"wide", "small", "small", "small"}) {
    AddRows(1, 1, "wide").request.outputs = {wanted};
    requests.back().outputs = {wanted};
  }
  EXPECT_EQ(RunAll(), "1120");
}

TEST_F(BatchingTest, LargeRequestReservesNothingForCompany) {
  limits.admitted_bytes = 100'000;
  Serve();
  for (int i = 0; i < 3; ++i) AddRows(1, 1000);
  EXPECT_EQ(RunAll(), "111");
}

}  // namespace
}  // namespace kiln::test
