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

struct FakeReader final : ReadTurns::Reader {
  void OnTurn() override { on_turn(*this); }
  void OnTimeout() override { on_timeout(); }
  bool MayBeIdle() const override { return idle; }
  double Share() const override { return share; }

  std::function<void(FakeReader&)> on_turn = [](FakeReader&) {};
  std::function<void()> on_timeout = [] {};
  bool idle = false;
  double share = 1;
};

// The limits are so long that only the test's own sweeps apply them.
class ReadTurnsTest : public testing::Test {
 protected:
  // Its turn adds `name` to the events, and its time limit "!" and `name`.
  std::shared_ptr<FakeReader> Arrive(const std::string& name, bool idle = false, double share = 1) {
    auto reader = std::make_shared<FakeReader>();
    reader->idle = idle;
    reader->share = share;
    reader->on_turn = [this, name](FakeReader&) { events += name; };
    reader->on_timeout = [this, name] { events += "!" + name; };
    turns.Wait(reader);
    return reader;
  }

  void SweepAfter(hours time) { turns.Sweep(ReadTurns::Clock::now() + time); }

  std::string events;
  ReadTurns turns{
      {.turns = 2, .patience = hours(2), .idle_patience = hours(1), .timeout = hours(10)}};
};

TEST_F(ReadTurnsTest, ReadersBeyondTheTurnsWaitInOrder) {
  const std::vector readers = {Arrive("a"), Arrive("b"), Arrive("c"), Arrive("d")};
  EXPECT_EQ(events, "ab");
  turns.Done(*readers[1]);
  EXPECT_EQ(events, "abc");
  turns.Done(*readers[1]);
  EXPECT_EQ(events, "abc");
  turns.Done(*readers[0]);
  EXPECT_EQ(events, "abcd");
}

TEST_F(ReadTurnsTest, ReaderThatLeavesTheLineGetsNoTurnAndIsLetGo) {
  const std::vector readers = {Arrive("a"), Arrive("b"), Arrive("c"), Arrive("d")};
  turns.Done(*readers[2]);
  turns.Done(*readers[0]);
  EXPECT_EQ(events, "abd");
  EXPECT_EQ(readers[2].use_count(), 1);
}

TEST_F(ReadTurnsTest, SlowReadersLoseTheirTurnsButCarryOn) {
  const std::vector readers = {Arrive("a"), Arrive("b"), Arrive("c"), Arrive("d"), Arrive("e")};
  SweepAfter(hours(1));
  EXPECT_EQ(events, "ab");
  SweepAfter(hours(3));
  EXPECT_EQ(events, "abcd");
  turns.Done(*readers[0]);
  EXPECT_EQ(events, "abcd") << "it had no turn to give back";
}

TEST_F(ReadTurnsTest, ReaderThatMayBeIdleLosesItsTurnSooner) {
  const std::vector readers = {Arrive("a"), Arrive("b", /*idle=*/true), Arrive("c"), Arrive("d")};
  SweepAfter(hours(1));
  EXPECT_EQ(events, "abc");
}

TEST_F(ReadTurnsTest, SmallReadersShareATurn) {
  const auto half = [&](const std::string& name) { return Arrive(name, /*idle=*/false, 0.5); };
  const std::vector readers = {Arrive("a"), half("b"), half("c"), half("d"), half("e"), half("f")};
  EXPECT_EQ(events, "abc");
  turns.Done(*readers[0]);
  EXPECT_EQ(events, "abcde");
}

TEST_F(ReadTurnsTest, TimeLimitEndsUnfinishedReadsOnceAndSparesThoseWaiting) {
  const std::vector readers = {Arrive("a"), Arrive("b"), Arrive("c"), Arrive("d")};
  turns.Done(*readers[0]);
  SweepAfter(hours(11));
  EXPECT_EQ(events, "abcd!b!c");
  EXPECT_EQ(readers[1].use_count(), 1);
  turns.Done(*readers[1]);
  turns.Done(*readers[3]);
  SweepAfter(hours(11));
  EXPECT_EQ(events, "abcd!b!c");
}

TEST_F(ReadTurnsTest, ReaderMayFinishWithinItsTurnAndWaitAgain) {
  const auto reader = std::make_shared<FakeReader>();
  reader->on_turn = [&](FakeReader& self) {
    events += "r";
    turns.Done(self);
  };
  for (int i = 0; i < 3; ++i) turns.Wait(reader);
  EXPECT_EQ(events, "rrr");
}

TEST_F(ReadTurnsTest, ManyThreadsNeverExceedTheTurns) {
  std::atomic<int> reading = 0;
  const auto read_often = [&] {
    for (int i = 0; i < 200; ++i) {
      const auto started = std::make_shared<absl::Notification>();
      const auto reader = std::make_shared<FakeReader>();
      reader->on_turn = [&reading, started](FakeReader&) {
        EXPECT_LE(++reading, 2);
        started->Notify();
      };
      turns.Wait(reader);
      started->WaitForNotification();
      std::this_thread::yield();
      --reading;
      turns.Done(*reader);
    }
  };
  std::vector<std::jthread> threads(6);
  for (std::jthread& thread : threads) thread = std::jthread(read_often);
}

TEST(ReadTurnsThreadTest, TimeLimitAppliesWithoutBeingAskedFor) {
  absl::Notification expired;
  const std::chrono::milliseconds moment(2);
  ReadTurns turns({.patience = moment, .idle_patience = moment, .timeout = moment});
  auto reader = std::make_shared<FakeReader>();
  reader->on_timeout = [&] { expired.Notify(); };
  turns.Wait(std::move(reader));
  EXPECT_TRUE(expired.WaitForNotificationWithTimeout(absl::Minutes(1)));
}

}  // namespace
}  // namespace kiln
