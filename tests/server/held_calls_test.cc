#include "server/call/held_calls.h"

#include <gtest/gtest.h>

#include <chrono>
#include <memory>
#include <string>
#include <utility>

#include "server/call/senders.h"

namespace kiln {
namespace {

HeldCalls::Clock::time_point At(int seconds) {
  return HeldCalls::Clock::time_point(std::chrono::seconds(seconds));
}

// The patience is 10 seconds.
class HeldCallsTest : public testing::Test {
 protected:
  // Adds its name to the events once it has its memory, after "?" if it is read without, and after
  // "!" if it is refused.
  struct FakeCall final : HeldCalls::Holder {
    FakeCall(HeldCallsTest& test, std::string name) : test(test), name(std::move(name)) {}

    bool TryReserve() override {
      if (test.room == 0) return false;
      --test.room;
      return true;
    }
    bool IsGone() const override { return gone; }
    void Release(bool reserved) override { test.events += (reserved ? "" : "?") + name; }
    void Abort(const absl::Status& /*status*/) override { test.events += "!" + name; }

    HeldCallsTest& test;
    std::string name;
    bool gone = false;
  };

  std::shared_ptr<FakeCall> Arrive(const std::string& name, size_t connection, int latest = 999,
                                   size_t queue = 0) {
    auto call = std::make_shared<FakeCall>(*this, name);
    held.Hold(call, {connection, queue, At(latest)}, At(0));
    return call;
  }

  void FreeOneAt(int seconds) {
    room = 1;
    held.Sweep(At(seconds));
  }

  int room = 0;
  std::string events;
  HeldCalls held{5, std::chrono::seconds(10)};
};

TEST_F(HeldCallsTest, CallsWaitInOrderForAsLongAsTheirQueueMoves) {
  for (const char name : std::string("abcd")) Arrive({name}, name);
  room = 1;
  Arrive("e", 5);
  Arrive("X", 6, 999, /*queue=*/1);
  for (const int time : {9, 18, 27}) FreeOneAt(time);
  held.Sweep(At(36));
  EXPECT_EQ(events, "Xabc");
  held.Sweep(At(37));
  EXPECT_EQ(events, "Xabc?d?e");
}

TEST_F(HeldCallsTest, CallsThatShareAConnectionWaitOnlyForThePatience) {
  for (const char name : std::string("abc")) Arrive({name}, 1);
  Arrive("d", 2);
  FreeOneAt(9);
  held.Sweep(At(10));
  EXPECT_EQ(events, "a?b?c");
}

TEST_F(HeldCallsTest, CallThatIsRunningOutOfTimeIsRefusedOnlyIfOthersAreBeingServed) {
  Arrive("a", 1, 2);
  Arrive("b", 2);
  Arrive("c", 3, 4);
  held.Sweep(At(2));
  FreeOneAt(4);
  EXPECT_EQ(events, "?ab!c");
}

TEST_F(HeldCallsTest, OnlySoManyAreHeld) {
  for (const char name : std::string("abcdef")) Arrive({name}, name);
  EXPECT_EQ(events, "?f");
  held.Shed(absl::ResourceExhaustedError(""));
  EXPECT_EQ(events, "?f!a!b!c!d!e");
}

TEST_F(HeldCallsTest, CallerThatLeftTakesNoMemory) {
  Arrive("a", 1)->gone = true;
  Arrive("b", 2);
  FreeOneAt(1);
  EXPECT_EQ(events, "?ab");
}

TEST(SendersTest, OnlyAConnectionOfLargeRequestsIsExpectedToSendAnother) {
  const Limits limits(1 << 30);
  constexpr size_t kLarge = 1 << 20;
  Senders senders(limits);
  EXPECT_EQ(senders.GuessNext(1, At(100)).body_bytes, limits.request_bytes);
  senders.Note(1, 100, Admission::Need{1, 100}, At(100));
  EXPECT_EQ(senders.GuessNext(1, At(100)).body_bytes, 0);
  senders.Note(1, kLarge, Admission::Need{2, kLarge}, At(105));
  EXPECT_EQ(senders.GuessNext(1, At(105)).body_bytes, 2 * kLarge);
  EXPECT_FALSE(senders.GuessNext(1, At(105)).need);
  EXPECT_EQ(senders.GuessNext(1, At(112)).need.value_or(Admission::Need{}).queue, 2);
  EXPECT_FALSE(senders.GuessNext(1, At(120)).need);
  EXPECT_FALSE(senders.GuessNext(2, At(112)).need);
}

}  // namespace
}  // namespace kiln
