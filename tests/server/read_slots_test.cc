#include "server/call/read_slots.h"

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/synchronization/notification.h"

namespace kiln {
namespace {

using std::chrono::hours;

struct FakeReader final : ReadSlots::Reader {
  void OnSlot() override { on_slot(*this); }
  void OnTimeout() override { on_timeout(); }
  bool MayBeIdle() const override { return idle; }
  double Share() const override { return share; }

  std::function<void(FakeReader&)> on_slot = [](FakeReader&) {};
  std::function<void()> on_timeout = [] {};
  bool idle = false;
  double share = 1;
};

// The limits are so long that only the test's own sweeps apply them.
class ReadSlotsTest : public testing::Test {
 protected:
  // Its slot adds `name` to the events, and its time limit "!" and `name`.
  std::shared_ptr<FakeReader> Arrive(const std::string& name, bool idle = false, double share = 1) {
    auto reader = std::make_shared<FakeReader>();
    reader->idle = idle;
    reader->share = share;
    reader->on_slot = [this, name](FakeReader&) { events += name; };
    reader->on_timeout = [this, name] { events += "!" + name; };
    slots.Wait(reader);
    return reader;
  }

  void SweepAfter(hours time) { slots.Sweep(ReadSlots::Clock::now() + time); }

  std::string events;
  ReadSlots slots{
      {.slots = 2, .patience = hours(2), .idle_patience = hours(1), .timeout = hours(10)}};
};

TEST_F(ReadSlotsTest, ReadersBeyondTheSlotsWaitInOrder) {
  const std::vector readers = {Arrive("a"), Arrive("b"), Arrive("c"), Arrive("d")};
  EXPECT_EQ(events, "ab");
  slots.Done(*readers[1]);
  EXPECT_EQ(events, "abc");
  slots.Done(*readers[1]);
  EXPECT_EQ(events, "abc");
  slots.Done(*readers[0]);
  EXPECT_EQ(events, "abcd");
}

TEST_F(ReadSlotsTest, ReaderThatLeavesTheLineGetsNoSlotAndIsLetGo) {
  const std::vector readers = {Arrive("a"), Arrive("b"), Arrive("c"), Arrive("d")};
  slots.Done(*readers[2]);
  slots.Done(*readers[0]);
  EXPECT_EQ(events, "abd");
  EXPECT_EQ(readers[2].use_count(), 1);
}

TEST_F(ReadSlotsTest, SlowReadersLoseTheirSlotsButCarryOn) {
  const std::vector readers = {Arrive("a"), Arrive("b"), Arrive("c"), Arrive("d"), Arrive("e")};
  SweepAfter(hours(1));
  EXPECT_EQ(events, "ab");
  SweepAfter(hours(3));
  EXPECT_EQ(events, "abcd");
  slots.Done(*readers[0]);
  EXPECT_EQ(events, "abcd") << "it had no slot to give back";
}

TEST_F(ReadSlotsTest, ReaderThatMayBeIdleLosesItsSlotSooner) {
  const std::vector readers = {Arrive("a"), Arrive("b", /*idle=*/true), Arrive("c"), Arrive("d")};
  SweepAfter(hours(1));
  EXPECT_EQ(events, "abc");
}

TEST_F(ReadSlotsTest, SmallReadersShareASlot) {
  const auto half = [&](const std::string& name) { return Arrive(name, /*idle=*/false, 0.5); };
  const std::vector readers = {Arrive("a"), half("b"), half("c"), half("d"), half("e"), half("f")};
  EXPECT_EQ(events, "abc");
  slots.Done(*readers[0]);
  EXPECT_EQ(events, "abcde");
}

TEST_F(ReadSlotsTest, TimeLimitEndsUnfinishedReadsOnceAndSparesThoseWaiting) {
  const std::vector readers = {Arrive("a"), Arrive("b"), Arrive("c"), Arrive("d")};
  slots.Done(*readers[0]);
  SweepAfter(hours(11));
  EXPECT_EQ(events, "abcd!b!c");
  EXPECT_EQ(readers[1].use_count(), 1);
  slots.Done(*readers[1]);
  slots.Done(*readers[3]);
  SweepAfter(hours(11));
  EXPECT_EQ(events, "abcd!b!c");
}

TEST_F(ReadSlotsTest, ReaderMayFinishWithinItsSlotAndWaitAgain) {
  const auto reader = std::make_shared<FakeReader>();
  reader->on_slot = [&](FakeReader& self) {
    events += "r";
    slots.Done(self);
  };
  for (int i = 0; i < 3; ++i) slots.Wait(reader);
  EXPECT_EQ(events, "rrr");
}

TEST_F(ReadSlotsTest, ManyThreadsNeverExceedTheSlots) {
  std::atomic<int> reading = 0;
  const auto read_often = [&] {
    for (int i = 0; i < 200; ++i) {
      const auto started = std::make_shared<absl::Notification>();
      const auto reader = std::make_shared<FakeReader>();
      reader->on_slot = [&reading, started](FakeReader&) {
        EXPECT_LE(++reading, 2);
        started->Notify();
      };
      slots.Wait(reader);
      started->WaitForNotification();
      std::this_thread::yield();
      --reading;
      slots.Done(*reader);
    }
  };
  std::vector<std::jthread> threads(6);
  for (std::jthread& thread : threads) thread = std::jthread(read_often);
}

TEST(ReadSlotsThreadTest, TimeLimitAppliesWithoutBeingAskedFor) {
  absl::Notification expired;
  const std::chrono::milliseconds moment(2);
  ReadSlots slots({.patience = moment, .idle_patience = moment, .timeout = moment});
  auto reader = std::make_shared<FakeReader>();
  reader->on_timeout = [&] { expired.Notify(); };
  slots.Wait(std::move(reader));
  EXPECT_TRUE(expired.WaitForNotificationWithTimeout(absl::Minutes(1)));
}

}  // namespace
}  // namespace kiln
