// The pauses between a call's attempts, on a clock that the test moves.

#include "kiln/internal/backoff.h"

#include <algorithm>
#include <array>
#include <vector>

#include "tests/support/status.h"

namespace kiln::client_internal {
namespace {

using absl::Milliseconds;

constexpr absl::Time kStart = absl::UnixEpoch();
constexpr absl::Time kNever = absl::InfiniteFuture();

absl::Status Refusal(int64_t milliseconds) {
  return WithRetryDelay(absl::ResourceExhaustedError("full"), milliseconds);
}

// The pauses of a call that is always refused.
std::vector<absl::Duration> Pauses(int64_t delay_ms, absl::Time deadline) {
  RetryBudget budget;
  Backoff backoff(&budget, deadline);
  std::vector<absl::Duration> pauses;
  for (absl::Time now = kStart; const auto pause = backoff.PauseAfter(Refusal(delay_ms), now);) {
    now += pauses.emplace_back(*pause);
  }
  EXPECT_EQ(backoff.outcome(), Refusal(delay_ms));
  return pauses;
}

int Spend(RetryBudget& budget) {
  int retries = 0;
  while (budget.Take()) ++retries;
  return retries;
}

TEST(BackoffTest, PausesAreTheDelayPlusAJitterThatDoubles) {
  constexpr auto kBounds = std::to_array({200, 300, 500, 900});
  for (size_t i = 0; i < kBounds.size(); ++i) {
    std::vector<absl::Duration> seen(1000);
    for (absl::Duration& pause : seen) pause = Pauses(100, kNever).at(i);
    const auto [shortest, longest] = std::ranges::minmax(seen);
    // The chance that all miss a given tenth of the range is 1e-46.
    const absl::Duration tenth = Milliseconds(kBounds[i] - 100) / 10;
    EXPECT_GE(shortest, Milliseconds(100));
    EXPECT_LT(shortest, Milliseconds(100) + tenth);
    EXPECT_GT(longest, Milliseconds(kBounds[i]) - tenth);
    EXPECT_LE(longest, Milliseconds(kBounds[i]));
  }
  EXPECT_GE(std::ranges::min(Pauses(0, kNever)), Milliseconds(10));
}

TEST(BackoffTest, RetriesLastForTwoSecondsOrUntilTheDeadline) {
  for (const int deadline_ms : {50, 500, 60'000}) {
    absl::Duration total;
    for (const absl::Duration pause : Pauses(100, kStart + Milliseconds(deadline_ms)))
      total += pause;
    const absl::Duration limit = Milliseconds(std::min(deadline_ms, 2000));
    EXPECT_LE(total, limit);
    EXPECT_GE(total, limit - Milliseconds(100));
  }
}

TEST(BackoffTest, ARefusalStandsOnlyForADeadlineThatEndsTheRetrying) {
  const auto outcome = [](int deadline_ms, const absl::Status& second) {
    RetryBudget budget;
    Backoff backoff(&budget, kStart + Milliseconds(deadline_ms));
    EXPECT_TRUE(backoff.PauseAfter(Refusal(100), kStart));
    EXPECT_FALSE(backoff.PauseAfter(second, kStart + Milliseconds(deadline_ms)));
    return backoff.outcome();
  };
  const absl::Status late = absl::DeadlineExceededError("late");
  EXPECT_EQ(outcome(500, late), Refusal(100));
  EXPECT_EQ(outcome(60'000, late), late);
  EXPECT_EQ(outcome(500, Refusal(7)), Refusal(7));
  EXPECT_EQ(outcome(500, absl::NotFoundError("gone")), absl::NotFoundError("gone"));
}

TEST(BackoffTest, OnlySuccessRefillsTheBudget) {
  RetryBudget budget;
  const auto end_ten_calls = [&](const absl::Status& status) {
    for (int i = 0; i < 10; ++i) Backoff(&budget, kNever).PauseAfter(status, kStart);
  };
  end_ten_calls(absl::OkStatus());
  Backoff lucky(&budget, kNever);
  for (int i = 0; i < 3; ++i) lucky.PauseAfter(Refusal(0), kStart);
  EXPECT_EQ(Spend(budget), 97);
  lucky.PauseAfter(absl::OkStatus(), kStart);
  EXPECT_EQ(Spend(budget), 3);
  end_ten_calls(absl::NotFoundError("gone"));
  EXPECT_EQ(Spend(budget), 0);
  end_ten_calls(absl::OkStatus());
  EXPECT_EQ(Spend(budget), 1);
}

}  // namespace
}  // namespace kiln::client_internal
