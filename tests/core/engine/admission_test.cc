#include "core/engine/admission.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <optional>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "core/errors/refusal.h"
#include "tests/support/status.h"

namespace kiln::test {
namespace {

using enum absl::StatusCode;
using Ticket = Admission::Ticket;

class AdmissionTest : public testing::Test {
 protected:
  AdmissionTest() { limits.admitted_bytes = 1000; }

  void Open(size_t requests, absl::Duration patience = absl::ZeroDuration()) {
    limits.admitted_requests = requests;
    admission.emplace(limits, models, patience);
  }

  absl::StatusOr<Ticket> Arrive(size_t queue, size_t bytes, size_t scratch = 0) {
    absl::StatusOr<Ticket> ticket = admission->Admit(0);
    if (!ticket.ok()) return ticket;
    if (absl::Status status = ticket->Reserve({queue, bytes, scratch}); !status.ok()) return status;
    return ticket;
  }

  Limits limits{1 << 30};
  ModelBytes models;
  std::optional<Admission> admission;
};

TEST_F(AdmissionTest, RefusalNamesItsFlagUntilATicketIsGivenBack) {
  Open(2);
  Ticket first = Must(admission->Admit(600));
  EXPECT_THAT(admission->Admit(401), Fails(kResourceExhausted, "--max-admitted-bytes is 1000"));
  const Ticket second = Must(admission->Admit(400));
  const absl::Status full = admission->Admit(0).status();
  EXPECT_THAT(full, Fails(kResourceExhausted, "--max-admitted-requests is 2"));
  EXPECT_EQ(RefusalReason(full), "admitted_requests");
  EXPECT_TRUE(IsOverload(full));
  first = {};
  EXPECT_THAT(admission->Admit(600), IsOk());
}

TEST_F(AdmissionTest, RequestThatCanNeverFitIsNoOverload) {
  Open(2);
  Ticket ticket = Must(admission->Admit(0));
  const absl::Status status = ticket.Reserve({1, 1, 1000});
  EXPECT_THAT(status, Fails(kResourceExhausted, "needs 1001", "-bytes is 1000"));
  EXPECT_FALSE(IsOverload(status));
  EXPECT_FALSE(ticket.asked());
}

TEST_F(AdmissionTest, FloodOnOneQueueLeavesRoomForAnother) {
  for (const auto& [bytes, share] : {std::pair<size_t, size_t>{1, 15}, {100, 7}}) {
    Open(20);
    std::vector<Ticket> flood;
    absl::StatusOr<Ticket> next;
    while ((next = Arrive(1, bytes)).ok()) flood.push_back(*std::move(next));
    EXPECT_EQ(RefusalReason(next.status()), "model_share");
    EXPECT_EQ(flood.size(), share);
    EXPECT_THAT(Arrive(2, bytes), IsOk());
  }
}

TEST_F(AdmissionTest, UnreadRequestsTakeAtMostAThirdOfTheMemory) {
  Open(20);
  std::vector<Ticket> tickets(7);
  for (Ticket& ticket : tickets) ticket = Must(admission->Admit(0));
  EXPECT_EQ(std::ranges::count_if(tickets, [](Ticket& each) { return each.TryReserve({1, 100}); }),
            3);
  EXPECT_THAT(tickets.back().Reserve({1, 100}), IsOk());
}

TEST_F(AdmissionTest, LoneRequestMayTakeMoreThanAShare) {
  Open(20);
  EXPECT_THAT(Arrive(1, 1000), IsOk());
}

TEST_F(AdmissionTest, RequestsWaitForScratchAndAreNotRefusedForIt) {
  Open(20);
  std::vector<Ticket> tickets(10);
  for (Ticket& ticket : tickets) ticket = Must(Arrive(1, 10, 800));
  for (size_t i = 0; i < tickets.size(); ++i) {
    EXPECT_TRUE(tickets[i].TryStart());
    EXPECT_TRUE(i + 1 == tickets.size() || !tickets[i + 1].TryStart());
    tickets[i].Settle(1);
  }
  EXPECT_EQ(admission->load().bytes, 10);
}

TEST_F(AdmissionTest, RunningRequestsOfOneQueueLeaveMemoryForAnother) {
  Open(200);
  std::vector<Ticket> flood(100);
  for (Ticket& ticket : flood) ticket = Must(Arrive(1, 0, 10));
  EXPECT_EQ(std::ranges::count_if(flood, &Ticket::TryStart), 75);
  EXPECT_TRUE(Must(Arrive(2, 50, 150)).TryStart());
}

TEST_F(AdmissionTest, SmallRequestOvertakesABlockedOneButLeavesItsMemory) {
  Open(20);
  Ticket running = Must(Arrive(1, 0, 500));
  Ticket blocked = Must(Arrive(1, 0, 900));
  Ticket small = Must(Arrive(2, 0, 100));
  Ticket another = Must(Arrive(2, 0, 100));
  ASSERT_TRUE(running.TryStart());
  EXPECT_FALSE(blocked.TryStart());
  EXPECT_TRUE(small.TryStart());
  EXPECT_FALSE(another.TryStart());
  running = {};
  EXPECT_TRUE(blocked.TryStart());
}

TEST_F(AdmissionTest, ReplyThatIsLeavingRefusesNobody) {
  Open(1, absl::InfiniteDuration());
  Ticket last = Must(Arrive(1, 1000));
  last.Settle(1000);
  const std::jthread transport([&] { last = {}; });
  EXPECT_THAT(Arrive(1, 1000), IsOk());
}

TEST_F(AdmissionTest, ReplyThatStaysStillCounts) {
  Open(20);
  Ticket unread = Must(Arrive(1, 600));
  unread.Settle(600);
  EXPECT_THAT(Arrive(2, 600), Fails(kResourceExhausted, "the server is full"));
}

TEST_F(AdmissionTest, RequestsHaveWhatTheModelsLeave) {
  constexpr size_t kMiB = 1 << 20;
  limits = Limits(1000 * kMiB);
  Open(20);
  EXPECT_THAT(Arrive(1, 300 * kMiB), IsOk());
  models.loading = 500 * kMiB;
  EXPECT_TRUE(IsOverload(Arrive(1, 300 * kMiB).status()));
  models.held = models.loading.exchange(0);
  const absl::Status status = Arrive(1, 300 * kMiB).status();
  EXPECT_THAT(status, Fails(kResourceExhausted, "--max-memory-bytes", "the models leave"));
  EXPECT_FALSE(IsOverload(status));
  EXPECT_THAT(Arrive(1, 250 * kMiB), IsOk());
  models.held = 950 * kMiB;
  EXPECT_THAT(Arrive(1, 30 * kMiB), IsOk());
}

TEST_F(AdmissionTest, RandomTrafficIsCountedExactlyAndStaysWithinTheLimits) {
  Open(12);
  struct Held {
    Ticket ticket;
    size_t bytes;
    size_t scratch;
    bool running = false;
  };
  std::vector<Held> held;
  std::mt19937 random(1);
  for (int step = 0; step < 20000; ++step) {
    const size_t action = held.empty() ? 0 : random() % 3;
    const size_t chosen = held.empty() ? 0 : random() % held.size();
    if (action == 0) {
      const size_t bytes = random() % 100;
      const size_t scratch = random() % 2 == 0 ? random() % 50 : random() % 900;
      auto ticket = Arrive(step % 3, bytes, scratch);
      if (ticket.ok()) held.push_back({*std::move(ticket), bytes, scratch});
    } else if (held[chosen].running) {
      held.erase(held.begin() + chosen);
    } else {
      const bool alone = std::ranges::none_of(held, &Held::running);
      held[chosen].running = held[chosen].ticket.TryStart();
      ASSERT_TRUE(held[chosen].running || !alone);
    }
    size_t total = 0;
    for (const Held& each : held) total += each.bytes + (each.running ? each.scratch : 0);
    ASSERT_EQ(admission->load().requests, held.size());
    ASSERT_EQ(admission->load().bytes, total);
    ASSERT_TRUE(held.size() <= 12 && total <= 1000);
  }
  held.clear();
  EXPECT_THAT(Arrive(0, 1000), IsOk()) << "a queue still counts something";
}

}  // namespace
}  // namespace kiln::test
