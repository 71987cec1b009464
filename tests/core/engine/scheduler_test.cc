#include "core/engine/scheduler.h"

#include <gtest/gtest.h>

#include <atomic>
#include <latch>
#include <string>
#include <thread>
#include <vector>

#include "absl/synchronization/notification.h"
#include "core/engine/job.h"
#include "core/engine/run_times.h"

namespace kiln::test {
namespace {

TEST(SchedulerTest, QueuesTakeTurnsAndAreFinishedBeforeItEnds) {
  std::string order;
  {
    Scheduler scheduler(1);
    // This holds the only worker's place while the queues fill.
    EXPECT_TRUE(scheduler.TryRunHere([&] {
      for (const char task : std::string("abcdXY1")) {
        scheduler.Submit(task / 32, [&order, task] { order += task; });
      }
      EXPECT_EQ(scheduler.queued(), 7);
    }));
  }
  EXPECT_EQ(order, "aX1bYcd");
}

TEST(SchedulerTest, AllTheWorkersRunAtOnceAndThenNothingRunsInPlace) {
  std::latch started(3);
  absl::Notification release;
  Scheduler scheduler(3);
  for (int i = 0; i < 3; ++i) {
    scheduler.Submit(0, [&] {
      started.count_down();
      release.WaitForNotification();
    });
  }
  started.wait();
  EXPECT_FALSE(scheduler.TryRunHere([] {}));
  release.Notify();
}

TEST(SchedulerTest, NoTaskIsLostAndNoMoreRunThanThereAreWorkers) {
  std::atomic<int> running = 0;
  const auto work = [&] {
    EXPECT_LE(++running, 2);
    std::this_thread::yield();
    --running;
  };
  Scheduler scheduler(2);
  // Each waits for its task, so a wake-up that is lost is not made up for by a later one.
  const auto submit_often = [&] {
    for (int i = 0; i < 200; ++i) {
      if (i % 2 == 0 && scheduler.TryRunHere(work)) continue;
      absl::Notification done;
      scheduler.Submit(i % 3, [&] {
        work();
        done.Notify();
      });
      done.WaitForNotification();
    }
  };
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) caller = std::jthread(submit_often);
}

TEST(SchedulerTest, WithdrawingLeavesTheOtherWorkersTheirShares) {
  std::vector<Job> jobs(7);
  std::atomic<int> ran = 0;
  {
    Scheduler scheduler(2);
    const auto withdraw = [&] {
      for (Job& job : jobs) scheduler.Submit(0, [&] { ++ran; }, &job);
      EXPECT_EQ(scheduler.Withdraw(0, [&](const Job& job) { return &job != &jobs[1]; }),
                (std::vector{&jobs[0], &jobs[2], &jobs[3]}));
      EXPECT_TRUE(scheduler.Withdraw(1, [](const Job& /*job*/) { return true; }).empty());
    };
    scheduler.TryRunHere([&] { scheduler.TryRunHere(withdraw); });
  }
  EXPECT_EQ(ran, 4);
}

TEST(RunTimesTest, KindThatTakesAnothersSlotIsNotMistakenForIt) {
  constexpr uint64_t kFirst = (uint64_t{1} << 40) + 5;
  constexpr uint64_t kSecond = (uint64_t{2} << 40) + 5;
  RunTimes times;
  times.Note(kFirst, std::chrono::microseconds(70));
  EXPECT_EQ(times.Latest(kFirst).value().count(), 70);
  EXPECT_FALSE(times.Latest(kSecond).has_value());
  times.Note(kSecond, std::chrono::hours(1));
  EXPECT_FALSE(times.Latest(kFirst).has_value());
  EXPECT_GT(times.Latest(kSecond).value().count(), 60'000'000);
}

}  // namespace
}  // namespace kiln::test
