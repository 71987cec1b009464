// Loads that take for ever, held at a latch in their warm-up.

#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <string>
#include <thread>

#include "absl/status/status_macros.h"
#include "absl/strings/str_replace.h"
#include "absl/synchronization/notification.h"
#include "tests/support/hosting.h"

namespace kiln::test {
namespace {

using enum absl::StatusCode;

class ChangesTest : public Hosting {
 protected:
  ChangesTest() {
    options.run_trial = [this](size_t /*queue*/, Context& context, auto run) -> absl::Status {
      if (!hold_next.exchange(false)) return run(context);
      held.Notify();
      while (context.proceed().ok() && !released.WaitForNotificationWithTimeout(kMoment)) {
      }
      ABSL_RETURN_IF_ERROR(context.proceed());
      return run(context);
    };
  }

  // A model of a fixed width, so that its warm-up finds an input that it takes.
  void PutWarmed(const std::string& version, int64_t width = 2) {
    Put(version + "/model.safetensors", NormFile(0, width));
    Put(version + "/model.pbtxt",
        absl::StrReplaceAll(kNormManifest, {{"[-1, -1]", absl::StrCat("[1, ", width, "]")}}));
  }

  // Returns once the load is in its warm-up.
  std::future<absl::Status> StartEndlessLoad(const std::string& name) {
    hold_next = true;
    auto load = std::async(std::launch::async, [this, name] {
      return loader->Load(Name(name), std::nullopt, [this] {
        return left ? absl::CancelledError("the caller left") : absl::OkStatus();
      });
    });
    held.WaitForNotification();
    return load;
  }

  static constexpr absl::Duration kMoment = absl::Milliseconds(1);
  std::atomic<bool> hold_next = false;
  std::atomic<bool> left = false;
  absl::Notification held;
  absl::Notification released;
};

TEST_F(ChangesTest, LoadWhoseCallerLeavesChangesNothing) {
  PutWarmed("m/1");
  Start();
  PutWarmed("m/2");
  std::future<absl::Status> load = StartEndlessLoad("m");
  EXPECT_EQ(States(), "2:LOADING 1:READY ");
  left = true;
  EXPECT_THAT(load.get(), Fails(kCancelled, "the caller left"));
  EXPECT_EQ(States(), "1:READY ");
  EXPECT_EQ(repository.model_bytes().loading, 0);
  loader->Poll();
  loader->Poll();
  EXPECT_EQ(States(), "2:READY ");
}

TEST_F(ChangesTest, UnloadStopsALoad) {
  Start();
  PutWarmed("m/1");
  std::future<absl::Status> load = StartEndlessLoad("m");
  EXPECT_THAT(loader->Unload(Name("m")), IsOk());
  EXPECT_THAT(load.get(), Fails(kAborted, "unloaded"));
  EXPECT_EQ(States(), "");
}

TEST_F(ChangesTest, StoppingEndsLoadsNowAndLater) {
  Start();
  PutWarmed("m/1");
  std::future<absl::Status> load = StartEndlessLoad("m");
  loader->Stop();
  EXPECT_THAT(load.get(), Fails(kUnavailable, "stopping"));
  EXPECT_THAT(loader->Load(Name("m")), Fails(kUnavailable, "stopping"));
}

TEST_F(ChangesTest, OtherModelsLoadPollAndUnloadMeanwhile) {
  Start();
  for (const char* version : {"m/1", "loaded/1", "polled/1"}) PutWarmed(version);
  std::future<absl::Status> load = StartEndlessLoad("m");
  EXPECT_THAT(loader->Load(Name("loaded")), IsOk());
  loader->Poll();
  loader->Poll();
  EXPECT_THAT(loader->Unload(Name("loaded")), IsOk());
  EXPECT_EQ(States("loaded") + States("polled") + States(), "1:UNLOADED 1:READY 1:LOADING ");
  released.Notify();
  EXPECT_THAT(load.get(), IsOk());
}

TEST_F(ChangesTest, LoadThatFitsOnlyAloneWaitsForTheOther) {
  constexpr int64_t kWidth = 100'000;
  // A load holds 8 bytes for each column of its record, and more for the packed weights.
  limits.record.bytes = 36 * kWidth;
  Start();
  for (const std::string name : {"m", "n"}) {
    PutWarmed(name + "/1", kWidth);
  }
  std::future<absl::Status> first = StartEndlessLoad("m");
  auto second = std::async(std::launch::async, [&] { return loader->Load(Name("n")); });
  while (States("n").empty()) std::this_thread::yield();
  released.Notify();
  EXPECT_THAT(first.get(), IsOk());
  EXPECT_THAT(second.get(), IsOk());
  EXPECT_LE(repository.SettledBytes(), limits.record.bytes);
}

}  // namespace
}  // namespace kiln::test
