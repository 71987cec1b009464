// What the end-to-end tests cannot arrange: a disk that fails at a chosen call, a race at the
// rename, and the turns that a step takes on the workers.

#include "core/training/trainer.h"

#include <filesystem>
#include <set>
#include <string>

#include "absl/synchronization/notification.h"
#include "core/optimizer/received.h"
#include "core/store/staging.h"
#include "tests/support/hosting.h"
#include "tests/support/records.h"

namespace kiln::test {
namespace {

class TrainerTest : public Hosting {
 protected:
  // Makes a call as the service does.
  absl::Status Work(Trainer::Work call) {
    Job job{.ticket = Must(engine.admission().Admit(0))};
    job.request.model = "m";
    absl::Notification done;
    trainer.Submit(job, 0, std::move(call), [&] { done.Notify(); });
    done.WaitForNotification();
    return job.response.status;
  }

  void StartRun() {
    Start();
    v1::StartRequest request;
    request.set_model("m");
    const auto start = [&](const train::Budget& budget) {
      id = Must(trainer.Start(*loader, request, budget)).run().id();
      return absl::OkStatus();
    };
    ASSERT_THAT(Work(start), IsOk());
  }

  v1::StepRequest StepOf(int64_t width) const {
    v1::StepRequest request;
    request.set_model("m");
    request.set_run_id(id);
    request.set_step(1);
    request.set_learning_rate(1);
    train::Send("norm.beta", Filled(1, width), *request.mutable_gradients()->add_tensors());
    return request;
  }

  absl::StatusOr<v1::PublishResponse> Publish(int64_t keep = 9) {
    v1::PublishRequest request;
    request.set_model("m");
    request.set_run_id(id);
    request.set_keep(keep);
    absl::StatusOr<v1::PublishResponse> response;
    Work([&](const train::Budget& budget) {
      return (response = trainer.Publish(request, budget)).status();
    }).IgnoreError();
    return response;
  }

  std::set<std::filesystem::path> Tree() const {
    return {std::filesystem::recursive_directory_iterator(folder.path()), {}};
  }

  Engine engine{repository, caches, limits, {}};
  Trainer trainer{repository, caches, engine};
  std::string id;
};

TEST_F(TrainerTest, FailingWriteSyncOrRenameLeavesNothingAndTheRunGoesOn) {
  PutModel("m/1");
  StartRun();
  const std::set<std::filesystem::path> before = Tree();
  for (disk.failing = 1;; ++disk.failing) {
    disk.calls = 0;
    if (Publish().ok()) break;
    ASSERT_TRUE(Tree() == before) << "call " << disk.failing;
    ASSERT_EQ(States(), "1:READY ");
  }
  EXPECT_EQ(disk.calls, disk.failing - 1) << "a failure was passed over";
  EXPECT_EQ(States(), "2:READY ");
}

TEST_F(TrainerTest, NumberThatAnotherWriterTakesAtTheLastMomentAborts) {
  PutModel("m/1");
  StartRun();
  disk.before_rename = [&](const std::filesystem::path& to) {
    if (to == folder.path() / "m/2") PutModel("m/2", 99);
  };
  EXPECT_THAT(Publish(), Fails(absl::StatusCode::kAborted, "taken version 2"));
  EXPECT_EQ(ReadBytes(folder.path() / "m/2/model.safetensors"), NormFile(99));
  EXPECT_FALSE(std::filesystem::exists(folder.path() / "m/3"));
}

TEST_F(TrainerTest, NoNumberIsFreedWhileAnotherWriterMayClaimIt) {
  PutModel("m/1");
  StartRun();
  auto other = Must(Staging::Create(folder.path() / "m", disk));
  const v1::PublishResponse response = Must(Publish(1));
  EXPECT_THAT(response.removed_versions(), testing::IsEmpty());
  EXPECT_THAT(response.warnings(), testing::ElementsAre(testing::HasSubstr("being written")));
  other = nullptr;
  EXPECT_THAT(Must(Publish(1)).removed_versions(), testing::ElementsAre(1));
}

TEST_F(TrainerTest, LargeStepGivesUpItsWorkerAndOneNobodyWantsIsNotTaken) {
  constexpr int64_t kWidth = 2 * train::Budget::kPiece + 1;
  const Record record = Must(MakeRecord({{"norm.beta", Filled(0, kWidth)}}));
  Put("m/1/model.safetensors", Must(SerializeRecord(record, {})));
  StartRun();
  v1::StepRequest abandoned = StepOf(kWidth);
  v1::StepRequest wanted = abandoned;
  const auto abandon = [&](train::Budget budget) {
    budget.proceed = [] { return absl::CancelledError("gone"); };
    return trainer.Step(abandoned, budget).status();
  };
  EXPECT_THAT(Work(abandon), Fails(absl::StatusCode::kCancelled));
  EXPECT_EQ(trainer.List().at("m").step, 0);

  int turns = 0;
  const auto count = [&](const train::Budget& budget) {
    train::Budget counting = budget;
    counting.compute = [&](absl::FunctionRef<void(Context&)> work) {
      ++turns;
      budget.compute(work);
    };
    return trainer.Step(wanted, counting).status();
  };
  EXPECT_THAT(Work(count), IsOk());
  EXPECT_EQ(turns, 4) << "two to receive it, and two for the one pass";
}

}  // namespace
}  // namespace kiln::test
