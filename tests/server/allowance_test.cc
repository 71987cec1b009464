#include "server/call/allowance.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <memory>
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
      tickets.push_back(Must(allowance.Admit(role, [this, i] { cancelled.push_back(i); })));
    }
  }

  Allowance allowance;
  std::vector<size_t> cancelled;
  std::vector<std::unique_ptr<Allowance::Ticket>> tickets;
};

TEST_F(AllowanceTest, NewCallReplacesTheOldestThatHasNoRequestYet) {
  Fill(Role::kAnyone);
  EXPECT_TRUE(tickets[0]->MarkRead());
  tickets.push_back(Must(allowance.Admit(Role::kAnyone, [] {})));
  EXPECT_THAT(cancelled, ElementsAre(1));
  EXPECT_FALSE(tickets[1]->MarkRead());
}

TEST_F(AllowanceTest, RunningCallsFillOnlyTheirOwnRole) {
  Fill(Role::kCaller);
  for (const auto& ticket : tickets) ticket->MarkRead();
  EXPECT_THAT(allowance.Admit(Role::kCaller, [] {}).status(),
              Fails(absl::StatusCode::kResourceExhausted, "256 calls"));
  EXPECT_TRUE(allowance.Admit(Role::kAdmin, [] {}).ok());
  tickets.pop_back();
  EXPECT_TRUE(allowance.Admit(Role::kCaller, [] {}).ok());
  EXPECT_THAT(cancelled, IsEmpty());
}

}  // namespace
}  // namespace kiln::test
