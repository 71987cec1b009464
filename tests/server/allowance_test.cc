#include "server/call/allowance.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <memory>
#include <thread>
#include <vector>

#include "tests/support/status.h"

namespace kiln::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

class AllowanceTest : public testing::Test {
 protected:
  void Fill(Role role) {
    for (size_t i = 0; i < Allowance::kCallsPerRole; ++i) {
      tickets.push_back(allowance.Admit(role, [this, i] { cancelled.push_back(i); }));
    }
  }

  Allowance allowance;
  std::vector<size_t> cancelled;
  std::vector<std::unique_ptr<Allowance::Ticket>> tickets;
};

TEST_F(AllowanceTest, NewCallReplacesTheOldestThatHasNoRequestYet) {
  Fill(Role::kAnyone);
  EXPECT_TRUE(tickets[0]->MarkRead().ok());
  std::this_thread::sleep_for(Allowance::kGrace * 1.1);
  tickets.push_back(allowance.Admit(Role::kAnyone, [] {}));
  EXPECT_THAT(cancelled, IsEmpty());
  tickets.push_back(allowance.Admit(Role::kAnyone, [] {}));
  EXPECT_THAT(cancelled, ElementsAre(1));
  EXPECT_TRUE(absl::IsCancelled(tickets[1]->MarkRead()));
}

TEST_F(AllowanceTest, RunningCallsFillOnlyTheirOwnRole) {
  Fill(Role::kCaller);
  for (const auto& ticket : tickets) EXPECT_TRUE(ticket->MarkRead().ok());
  EXPECT_THAT(allowance.Admit(Role::kCaller, [] {})->MarkRead(),
              Fails(absl::StatusCode::kResourceExhausted, "256 calls"));
  EXPECT_TRUE(allowance.Admit(Role::kAdmin, [] {})->MarkRead().ok());
  tickets.pop_back();
  EXPECT_TRUE(allowance.Admit(Role::kCaller, [] {})->MarkRead().ok());
  EXPECT_THAT(cancelled, IsEmpty());
}

}  // namespace
}  // namespace kiln::test
