#include "core/engine/scheduler.h"

#include <gtest/gtest.h>

#include <atomic>
#include <functional>
#include <latch>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "absl/synchronization/notification.h"
#include "core/engine/job.h"
#include "core/engine/run_times.h"

namespace kiln::test {
namespace {

using Running = Scheduler::Running;

// One worker, and a clock that only the tasks advance.
class FairnessTest : public testing::Test {
 protected:
  // The task takes `quanta`, and adds its name to `order` in each.
  void Add(uint64_t queue, char name, int quanta = 1, int expected_quanta = 0, Job* job = nullptr) {
    const auto task = [this, name, quanta](Running& running) {
      for (int i = 0; i < quanta; ++i) {
        if (i > 0) running.Yield();
        order += name;
        ++ticks;
        if (const auto event = events.find(order.size()); event != events.end()) event->second();
      }
      EXPECT_EQ(running.time(), quanta * Scheduler::kQuantum);
    };
    scheduler->Submit(queue, task, expected_quanta * Scheduler::kQuantum, job);
  }

  // Holds the worker while `submit` runs, and returns the order once every task has finished.
  std::string Run(const std::function<void()>& submit) {
    EXPECT_TRUE(scheduler->TryRunHere(nullptr, [&](Running& /*running*/) { submit(); }));
    delete scheduler;
    return order;
  }

  std::string order;
  // What happens once `order` is that long.
  std::map<size_t, std::function<void()>> events;
  std::atomic<int> ticks = 0;
  // Not a smart pointer, since the tasks use it while it is being destroyed.
  Scheduler* scheduler = new Scheduler(
      1, [this] { return Scheduler::Clock::time_point(ticks.load() * Scheduler::kQuantum); });
};

TEST_F(FairnessTest, QueuesTakeTurns) {
  const auto submit = [&] {
    for (const char task : std::string("abcdXY1")) Add(task / 32, task);
    EXPECT_EQ(scheduler->queued(), 7);
  };
  EXPECT_EQ(Run(submit), "aX1bYcd");
}

TEST_F(FairnessTest, LongTaskIsPausedForAnotherQueueAndForItsOwnShortTask) {
  events[3] = [&] { Add(2, 'x'); };
  events[6] = [&] { Add(1, 'y'); };
  EXPECT_EQ(Run([&] { Add(1, 'L', 8, 8); }), "LLLxLLyLLL");
}

TEST_F(FairnessTest, TasksOfOneLengthRunInOrderAndAreNotPausedForEachOther) {
  const auto submit = [&] {
    for (const char task : std::string("abc")) Add(1, task, 4, 4);
  };
  EXPECT_EQ(Run(submit), "aaaabbbbcccc");
}

TEST_F(FairnessTest, TaskThatIsFarLongerThanExpectedStopsBlockingItsLane) {
  const auto submit = [&] {
    Add(1, 'L', 8);
    Add(1, 's');
  };
  EXPECT_EQ(Run(submit), "LLLLLLsLL");
}

TEST_F(FairnessTest, TaskWhoseCallerHasLeftDoesNotWaitForALongOne) {
  std::atomic<bool> left = false;
  Job job{.cancelled = &left};
  events[2] = [&] { left = true; };
  const auto submit = [&] {
    Add(1, 'L', 12, 100);
    Add(1, 'x', 1, 100, &job);
  };
  EXPECT_LT(Run(submit).find('x'), 9);
}

TEST_F(FairnessTest, FloodOfShortTasksLeavesALongOneHalfOfTheTime) {
  const auto submit = [&] {
    Add(1, 'L', 5, 100);
    for (int i = 0; i < 7; ++i) Add(1, 's');
  };
  EXPECT_EQ(Run(submit), "LsLsLsLsLsss");
}

TEST_F(FairnessTest, QueueThatWasIdleHasSavedUpNoTime) {
  events[6] = [&] { Add(2, 'b', 4, 100); };
  EXPECT_EQ(Run([&] { Add(1, 'a', 10, 100); }), "aaaaaababababa");
}

TEST(SchedulerTest, AllTheWorkersRunAtOnceAndThenNothingRunsInPlace) {
  std::latch started(3);
  absl::Notification release;
  Scheduler scheduler(3);
  for (int i = 0; i < 3; ++i) {
    scheduler.Submit(0, [&](Running& /*running*/) {
      started.count_down();
      release.WaitForNotification();
    });
  }
  started.wait();
  EXPECT_FALSE(scheduler.TryRunHere(nullptr, [](Running& /*running*/) {}));
  release.Notify();
}

TEST(SchedulerTest, NoTaskIsLostAndNoMoreRunThanThereAreWorkers) {
  std::atomic<int> running = 0;
  const auto work = [&](Running& task) {
    for (int i = 0; i < 3; ++i) {
      EXPECT_LE(++running, 2);
      std::this_thread::yield();
      --running;
      task.Yield();
    }
  };
  // Every quantum has ended by the next reading of the clock.
  std::atomic<int> ticks = 0;
  Scheduler scheduler(2,
                      [&] { return Scheduler::Clock::time_point(++ticks * Scheduler::kQuantum); });
  // Each waits for its task, so a wake-up that is lost is not made up for by a later one.
  const auto submit_often = [&] {
    for (int i = 0; i < 200; ++i) {
      if (i % 2 == 0 && scheduler.TryRunHere(nullptr, work)) continue;
      absl::Notification done;
      scheduler.Submit(i % 3, [&](Running& task) {
        work(task);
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
  Job other;
  std::atomic<int> ran = 0;
  {
    Scheduler scheduler(2);
    const auto withdraw = [&](Running& running) {
      for (Job& job : jobs) scheduler.Submit(0, [&](Running& /*running*/) { ++ran; }, {}, &job);
      scheduler.Submit(1, [](Running& /*running*/) {}, {}, &other);
      EXPECT_EQ(scheduler.Withdraw(running, [&](const Job& job) { return &job != &jobs[1]; }),
                (std::vector{&jobs[0], &jobs[2], &jobs[3]}));
    };
    scheduler.TryRunHere(nullptr,
                         [&](Running& /*running*/) { scheduler.TryRunHere(nullptr, withdraw); });
  }
  EXPECT_EQ(ran, 4);
}

TEST(SchedulerTest, AllOfATasksThreadsPauseTogether) {
  std::atomic<int> ticks = 0;
  std::atomic<bool> other_ran = false;
  Scheduler scheduler(
      1, [&] { return Scheduler::Clock::time_point(ticks.load() * Scheduler::kQuantum); });
  scheduler.Submit(0, [&](Running& running) {
    scheduler.Submit(1, [&](Running& /*running*/) { other_ran = true; });
    ++ticks;
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        running.Yield();
        EXPECT_TRUE(other_ran);
      });
    }
  });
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
