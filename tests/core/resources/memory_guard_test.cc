#include "core/resources/memory_guard.h"

#include <gtest/gtest.h>

#include <vector>

namespace kiln {
namespace {

constexpr size_t kMiB = 1 << 20;

// The process holds `other` MiB and its idle buffers, under a limit of 1,000 MiB.
class MemoryGuardTest : public testing::Test {
 protected:
  absl::Duration CheckAt(size_t mebibytes) {
    other = mebibytes;
    return guard.Check();
  }

  const Limits limits{1000 * kMiB};
  ModelBytes models;
  const MemoryBudget budget{limits, models};
  Caches caches{limits};
  size_t other = 0;
  std::vector<Shortage> shed;
  MemoryGuard guard{limits.memory_bytes, budget, caches,
                    [this] { return other * kMiB + caches.buffers.idle_bytes(); },
                    [this](Shortage shortage) { shed.push_back(shortage); }};
};

TEST_F(MemoryGuardTest, CachesGiveWayBeforeAnyCallDoes) {
  caches.buffers.Allocate(48 * kMiB);
  CheckAt(740);
  EXPECT_EQ(caches.buffers.idle_bytes(), 48 * kMiB);
  CheckAt(790);
  EXPECT_EQ(caches.buffers.idle_bytes(), 0);
  EXPECT_TRUE(shed.empty());
}

TEST_F(MemoryGuardTest, ReadsAreShedOnlyWhileMemoryGrows) {
  for (const size_t mebibytes : {810, 830, 830, 831, 870, 870, 700, 830, 890}) CheckAt(mebibytes);
  EXPECT_EQ(shed, (std::vector{Shortage::kTight, Shortage::kCritical, Shortage::kTight,
                               Shortage::kDire}));
}

TEST_F(MemoryGuardTest, MemoryThatIsAboutToBeFilledCounts) {
  other = 700;
  guard.MakeRoom(100 * kMiB);
  EXPECT_TRUE(shed.empty());
  guard.MakeRoom(130 * kMiB);
  EXPECT_EQ(shed, std::vector{Shortage::kTight});
}

TEST_F(MemoryGuardTest, ReadsCheckForThemselvesAfterEverySoManyBytes) {
  other = 830;
  guard.BeforeRead(3 * kMiB);
  EXPECT_TRUE(shed.empty());
  guard.BeforeRead(kMiB);
  EXPECT_EQ(shed, std::vector{Shortage::kTight});
}

TEST_F(MemoryGuardTest, ModelsPastTheBudgetMoveTheMarks) {
  models.held = 850 * kMiB;
  CheckAt(900);
  EXPECT_TRUE(shed.empty());
}

TEST_F(MemoryGuardTest, ItLooksMoreOftenAsMemoryFills) {
  EXPECT_GT(CheckAt(100), 10 * CheckAt(780));
}

}  // namespace
}  // namespace kiln
