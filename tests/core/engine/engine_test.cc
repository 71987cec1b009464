#include "core/engine/engine.h"

#include <gtest/gtest.h>

#include <atomic>
#include <deque>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "core/errors/refusal.h"
#include "tests/support/engine_fixture.h"

namespace kiln::test {
namespace {

using enum absl::StatusCode;

TEST_F(EngineTest, WeightsComeFromAGraphARecordOrTheCall) {
  Serve();
  EXPECT_TRUE(Answers(Call(InferOn("graph")), Rows(1, 2, 10)));
  EXPECT_TRUE(Answers(Call(ExecuteOn("modules")), Rows(1, 2, 20)));
  for (const double beta : {30, 40}) {
    Request request = ExecuteOn(std::nullopt);
    request.inputs.push_back(Sent("beta", Filled(beta)));
    EXPECT_TRUE(Answers(Call(request), Rows(1, 2, beta)));
  }
  EXPECT_EQ(Must(Call(InferOn("graph", Rows(0)))).shape(), (Shape{0, 2}));
  EXPECT_EQ(engine->admitted().bytes, 0);
}

TEST_F(EngineTest, PlanIsReusedOnlyForTheSameVersionInputsAndOutputs) {
  PutModel("other/1", 30);
  Serve();
  const auto wanting = [](std::string output) {
    Request request = InferOn("graph");
    request.outputs = {std::move(output)};
    return request;
  };
  Request renamed = InferOn("graph");
  renamed.inputs[0].name = "z";
  Request retyped = InferOn("graph");
  retyped.inputs[0].spec.dtype = DType::kInt32;
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(Answers(Call(InferOn("graph")), Rows(1, 2, 10)));
    EXPECT_TRUE(Answers(Call(InferOn("graph", Rows(3))), Rows(3, 2, 10)));
    EXPECT_TRUE(Answers(Call(InferOn("other")), Rows(1, 2, 30)));
    EXPECT_TRUE(Answers(Call(wanting("y")), Rows(1, 2, 10)));
    EXPECT_THAT(Call(wanting("z")), IsInvalid("no output \"z\""));
    EXPECT_THAT(Call(renamed), IsInvalid("\"z\""));
    EXPECT_THAT(Call(retyped), IsInvalid("INT32"));
  }
  PutModel("graph/1", 40);
  Start();
  EXPECT_TRUE(Answers(Call(InferOn("graph")), Rows(1, 2, 40)));
}

TEST_F(EngineTest, ModelOffersOnlyWhatItHas) {
  Serve();
  EXPECT_THAT(Call(ExecuteOn("graph")), Fails(kPermissionDenied, "expose_modules"));
  EXPECT_THAT(Call(InferOn("modules")), Fails(kFailedPrecondition, "has no graph"));
  EXPECT_THAT(Call(InferOn("other")), Fails(kNotFound, "graph, modules"));
  EXPECT_THAT(Call({}), Fails(kNotFound));
}

TEST_F(EngineTest, TensorThatIsNotWhatItSaysIsRefused) {
  Serve();
  const auto call = [&](Shape shape) {
    Request request = InferOn("graph");
    request.inputs[0].spec.shape = std::move(shape);
    return Call(request);
  };
  EXPECT_THAT(call({2, 2}), IsInvalid("tensor \"x\"", "takes 16 bytes, but its data has 8"));
  EXPECT_THAT(call({-1, 2}), IsInvalid("negative"));
  EXPECT_THAT(call({int64_t{1} << 62, 2}), IsInvalid("overflows"));
  EXPECT_THAT(call(Shape(9, 1)), Fails(kResourceExhausted, "--max-rank is 8"));
}

TEST_F(EngineTest, LimitsRefuseWithTheirNamesAndValues) {
  limits.output_bytes = 800'000;
  limits.admitted_bytes = 1'000'000;
  limits.op.normalized_length = 4;
  Serve();
  EXPECT_THAT(Call(InferOn("graph", Rows(100'001))),
              Fails(kResourceExhausted, "--max-output-bytes is 800000"));
  EXPECT_THAT(Call(InferOn("graph", Rows(100'000))),
              Fails(kResourceExhausted, "--max-admitted-bytes is 1000000"));
  EXPECT_THAT(Call(ExecuteOn(std::nullopt, Rows(1, 6))),
              Fails(kResourceExhausted, "--max-normalized-length is 4"));
  EXPECT_EQ(caches.buffers.idle_bytes(), 0) << "something was allocated";
}

TEST_F(EngineTest, ExpiredAndCancelledWorkIsDroppedBeforeItRuns) {
  Serve();
  std::atomic<bool> left = false;
  std::deque<Job> jobs(3);
  for (Job& job : jobs) job.request = InferOn("graph");
  jobs[0].deadline = absl::Now();
  jobs[1].cancelled = &left;
  jobs[2].deadline = absl::Now() + absl::Hours(1);
  Queue(jobs, [&] { left = true; });
  EXPECT_THAT(jobs[0].response.status, Fails(kDeadlineExceeded));
  EXPECT_EQ(RefusalReason(jobs[1].response.status), "cancelled");
  EXPECT_FALSE(jobs[0].response.compute_time || jobs[1].response.compute_time);
  EXPECT_THAT(jobs[2].response.status, IsOk());
}

TEST_F(EngineTest, FloodOnAModelDelaysNeitherAnotherNorAnOpOfItsName) {
  PutModel("layer_norm/1");
  Serve();
  std::deque<Job> jobs(6);
  for (Job& job : jobs) job.request = InferOn("layer_norm");
  jobs[4].request = InferOn("graph");
  jobs[5].request = ExecuteOn(std::nullopt);
  EXPECT_EQ(Queue(jobs), "045123");
}

TEST_F(EngineTest, ReplyKeepsOnlyItsOwnMemory) {
  Serve();
  std::deque<Job> jobs(1);
  jobs[0].request = InferOn("graph", Rows(1000));
  Queue(jobs);
  EXPECT_EQ(engine->admitted().bytes, 8000);
}

TEST_F(EngineTest, RunPastTheLimitEndsWithItsFlag) {
  limits.run_time = absl::Milliseconds(1);
  Serve();
  const Request endless{.op = ParseOp("attention { n_heads: 1 }"),
                        .inputs = {Sent("query", RandomTensor(DType::kFp32, {1, 500'000, 3}, 1))}};
  const absl::Status status = Call(endless).status();
  EXPECT_THAT(status, Fails(kDeadlineExceeded, "--max-run-time, which is 1ms"));
  EXPECT_EQ(RefusalReason(status), "run_time");
}

TEST_F(EngineTest, QueuedJobIsAnsweredByTheVersionThatItFound) {
  Serve();
  std::deque<Job> jobs(1);
  jobs[0].request = ExecuteOn("modules");
  Queue(jobs, [&] {
    Put("modules/2/w.safetensors", NormFile(21));
    EXPECT_THAT(loader->Load(Name("modules")), IsOk());
  });
  EXPECT_EQ(jobs[0].response.model->version, 1);
  EXPECT_TRUE(Answers(jobs[0].response.outputs.at("y"), Rows(1, 2, 20)));
  EXPECT_TRUE(Answers(Call(ExecuteOn("modules")), Rows(1, 2, 21)));
}

TEST_F(EngineTest, PackedModulesAreSharedBetweenShapesAndGoWithTheirModel) {
  Serve();
  Must(Call(ExecuteOn("modules")));
  const size_t bytes = caches.modules.bytes();
  EXPECT_GT(bytes, 0);
  Must(Call(ExecuteOn("modules", Rows(5))));
  EXPECT_EQ(caches.modules.bytes(), bytes);
  EXPECT_THAT(loader->Unload(Name("modules")), IsOk());
  EXPECT_EQ(caches.modules.bytes(), 0);
}

TEST_F(EngineTest, SentWeightsTakeNoRoomFromHostedModules) {
  Serve();
  Request request = ExecuteOn(std::nullopt, Rows(1, 10'000));
  request.inputs.push_back(Sent("gamma", Filled(1, 10'000)));
  Must(Call(request));
  EXPECT_LT(caches.modules.bytes(), 10'000);
}

TEST_F(EngineTest, CallersWithDifferentShapesEachGetTheirOwnAnswer) {
  Serve(2);
  const auto call_often = [&](int64_t caller) {
    for (int i = 0; i < 20; ++i) {
      EXPECT_TRUE(Answers(Call(InferOn("graph", Rows(caller))), Rows(caller, 2, 10)));
      Request request = ExecuteOn(std::nullopt, Rows(3, 2 * caller));
      request.inputs.push_back(Sent("beta", Filled(caller, 2 * caller)));
      EXPECT_TRUE(Answers(Call(request), Rows(3, 2 * caller, caller)));
    }
  };
  std::vector<std::jthread> callers(16);
  for (int64_t caller = 0; std::jthread& thread : callers) {
    thread = std::jthread(call_often, ++caller);
  }
}

}  // namespace
}  // namespace kiln::test
