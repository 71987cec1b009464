#include "server/call/read_queue.h"

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/synchronization/notification.h"
#include "core/errors/refusal.h"

namespace kiln {
namespace {

using std::chrono::hours;

struct FakeReader final : ReadQueue::Reader {
  void BeginRead() override { on_read(*this); }
  void Abort(const absl::Status& status) override { on_abort(status); }

  std::function<void(FakeReader&)> on_read;
  std::function<void(const absl::Status&)> on_abort;
};

class ReadQueueTest : public testing::Test {
 protected:
  // Its read adds `name` to the events. A timeout adds "!" and `name`, and shedding "-" and `name`.
  std::shared_ptr<FakeReader> Arrive(const std::string& name, size_t bytes = 10) {
    auto reader = std::make_shared<FakeReader>();
    reader->on_read = [this, name](FakeReader&) { events += name; };
    reader->on_abort = [this, name](const absl::Status& status) {
      events += (IsOverload(status) ? "-" : "!") + name;
    };
    queue.Wait(reader, bytes);
    return reader;
  }

  static ReadQueue::Clock::time_point After(hours time) { return ReadQueue::Clock::now() + time; }

  std::string events;
  size_t free = 20;
  ReadQueue queue{{[this] { return free; }, hours(2), hours(10)}};
};

TEST_F(ReadQueueTest, ReadersThatDoNotFitWaitInOrder) {
  const std::vector readers = {Arrive("a"), Arrive("b"), Arrive("c"), Arrive("d")};
  EXPECT_EQ(events, "ab");
  queue.Done(*readers[1]);
  EXPECT_EQ(events, "abc");
  queue.Done(*readers[1]);
  EXPECT_EQ(events, "abc");
  queue.Done(*readers[0]);
  EXPECT_EQ(events, "abcd");
}

TEST_F(ReadQueueTest, OneReadGoesOnWithoutMemoryAndSmallOnesNeverWait) {
  free = 0;
  const std::vector readers = {Arrive("a"), Arrive("b"), Arrive("c", 0)};
  EXPECT_EQ(events, "ac");
}

TEST_F(ReadQueueTest, ReaderThatLeavesTheLineIsLetGo) {
  const std::vector readers = {Arrive("a"), Arrive("b"), Arrive("c"), Arrive("d")};
  queue.Done(*readers[2]);
  queue.Done(*readers[0]);
  EXPECT_EQ(events, "abd");
  EXPECT_EQ(readers[2].use_count(), 1);
}

TEST_F(ReadQueueTest, AnyNumberOfStalledReadersDelayTheNextByOnePatience) {
  for (int i = 0; i < 1000; ++i) Arrive("");
  Arrive("z");
  queue.Sweep(After(hours(1)));
  EXPECT_EQ(events, "");
  queue.Sweep(After(hours(3)));
  EXPECT_EQ(events, "z");
}

TEST_F(ReadQueueTest, TimeLimitEndsUnfinishedReadsOnce) {
  const std::vector readers = {Arrive("a"), Arrive("b"), Arrive("c"), Arrive("d")};
  queue.Done(*readers[0]);
  queue.Sweep(After(hours(11)));
  EXPECT_EQ(events, "abcd!b!c");
  EXPECT_EQ(readers[1].use_count(), 1);
  queue.Done(*readers[1]);
  queue.Done(*readers[3]);
  queue.Sweep(After(hours(11)));
  EXPECT_EQ(events, "abcd!b!c");
}

TEST_F(ReadQueueTest, OnlyAnOldReadGivesWay) {
  const std::vector readers = {Arrive("a", 0), Arrive("b", 0)};
  EXPECT_FALSE(queue.AbortOldest(After(hours(-1)), Overload("", "")));
  EXPECT_TRUE(queue.AbortOldest(After(hours(1)), Overload("", "")));
  EXPECT_EQ(events, "ab-a");
}

TEST_F(ReadQueueTest, SheddingLetsOneReadFinishUnlessMemoryIsCritical) {
  const std::vector readers = {Arrive("a"), Arrive("b"), Arrive("c"), Arrive("s", 0)};
  const absl::Status why = Overload("memory", "");
  queue.Shed(Shortage::kTight, why, After(hours(-1)));
  EXPECT_EQ(events, "abs-b");
  queue.Shed(Shortage::kTight, why, After(hours(1)));
  EXPECT_EQ(events, "abs-b-c-s");
  queue.Shed(Shortage::kCritical, why, After(hours(1)));
  EXPECT_EQ(events, "abs-b-c-s-a");
}

TEST_F(ReadQueueTest, ReaderMayFinishAsItBeginsAndWaitAgain) {
  const auto reader = std::make_shared<FakeReader>();
  reader->on_read = [&](FakeReader& self) {
    events += "r";
    queue.Done(self);
  };
  for (int i = 0; i < 3; ++i) queue.Wait(reader, 10);
  EXPECT_EQ(events, "rrr");
}

TEST_F(ReadQueueTest, ManyThreadsNeverReadMoreThanFits) {
  std::atomic<int> reading = 0;
  const auto read_often = [&] {
    for (int i = 0; i < 200; ++i) {
      const auto started = std::make_shared<absl::Notification>();
      const auto reader = std::make_shared<FakeReader>();
      reader->on_read = [&reading, started](FakeReader&) {
        EXPECT_LE(++reading, 2);
        started->Notify();
      };
      queue.Wait(reader, 10);
      started->WaitForNotification();
      std::this_thread::yield();
      --reading;
      queue.Done(*reader);
    }
  };
  std::vector<std::jthread> threads(6);
  for (std::jthread& thread : threads) thread = std::jthread(read_often);
}

}  // namespace
}  // namespace kiln
