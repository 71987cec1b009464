#include "core/engine/admission.h"

#include <gtest/gtest.h>

#include <random>
#include <string>
#include <utility>
#include <vector>

#include "core/errors/refusal.h"
#include "tests/support/status.h"

namespace kiln::test {
namespace {

using enum absl::StatusCode;
using Ticket = Admission::Ticket;

// An unread request is charged 10 bytes, and a larger one is large.
Limits AdmissionLimits(size_t requests) {
  Limits limits(0);
  limits.admitted_requests = requests;
  limits.admitted_bytes = 1000;
  limits.look_ahead_bytes = 10;
  return limits;
}

// The whole way of a request that holds as much as it sends.
absl::StatusOr<Ticket> Arrive(Admission& admission, size_t connection, size_t queue, size_t bytes) {
  absl::StatusOr<Ticket> ticket = admission.AdmitUnread(connection);
  if (!ticket.ok()) return ticket;
  if (absl::Status status = ticket->Reserve({queue, bytes, bytes}); !status.ok()) return status;
  return ticket;
}

TEST(AdmissionTest, RefusalNamesItsFlagUntilATicketIsGivenBack) {
  Admission admission(AdmissionLimits(2));
  EXPECT_THAT(admission.Admit(1001), Fails(kResourceExhausted, "needs 1001", "-bytes is 1000"));
  Ticket first = Must(admission.Admit(600));
  EXPECT_THAT(admission.Admit(401), Fails(kResourceExhausted, "--max-admitted-bytes is 1000"));
  const Ticket second = Must(admission.Admit(400));
  const absl::Status full = admission.Admit(0).status();
  EXPECT_THAT(full, Fails(kResourceExhausted, "--max-admitted-requests is 2"));
  EXPECT_EQ(RefusalReason(full), "admitted_requests");
  first = {};
  EXPECT_THAT(admission.Admit(600), IsOk());
}

TEST(AdmissionTest, FloodOnOneQueueLeavesRoomForAnother) {
  for (const auto& [bytes, share] : {std::pair<size_t, size_t>{1, 15}, {100, 7}}) {
    Admission admission(AdmissionLimits(20));
    std::vector<Ticket> flood;
    absl::StatusOr<Ticket> next;
    while ((next = Arrive(admission, 1, 1, bytes)).ok()) flood.push_back(*std::move(next));
    EXPECT_EQ(RefusalReason(next.status()), "model_share");
    EXPECT_EQ(flood.size(), share);
    EXPECT_THAT(Arrive(admission, 2, 2, bytes), IsOk());
  }
}

TEST(AdmissionTest, LoneRequestMayTakeMoreThanAShare) {
  Admission admission(AdmissionLimits(20));
  EXPECT_THAT(Arrive(admission, 1, 1, 1000), IsOk());
}

TEST(AdmissionTest, FloodOfLargeRequestsIsRefusedUnread) {
  Admission admission(AdmissionLimits(20), absl::InfiniteDuration());
  const Ticket running = Must(Arrive(admission, 1, 1, 400));
  EXPECT_THAT(Arrive(admission, 2, 1, 400), Fails(kResourceExhausted));
  EXPECT_THAT(admission.AdmitUnread(1), Fails(kResourceExhausted));
  EXPECT_THAT(admission.AdmitUnread(2), Fails(kResourceExhausted));
  EXPECT_THAT(admission.AdmitUnread(3), IsOk());
}

TEST(AdmissionTest, BurstAfterOneLargeRequestIsNotRefusedOnAGuess) {
  Admission admission(AdmissionLimits(20), absl::InfiniteDuration());
  Must(Arrive(admission, 1, 1, 400));
  std::vector<Ticket> burst(12);
  for (Ticket& ticket : burst) ticket = Must(admission.AdmitUnread(1));
  for (Ticket& ticket : burst) EXPECT_THAT(ticket.Reserve({1, 5, 5}), IsOk());
  EXPECT_EQ(admission.load().bytes, 12 * 5);
}

TEST(AdmissionTest, GuessStopsRefusingOnceTheOverloadIsOver) {
  Admission admission(AdmissionLimits(20), -absl::InfiniteDuration());
  const Ticket other = Must(Arrive(admission, 1, 1, 400));
  EXPECT_THAT(Arrive(admission, 2, 2, 900), Fails(kResourceExhausted));
  EXPECT_THAT(Arrive(admission, 2, 2, 5), IsOk());
}

TEST(AdmissionTest, RequestThatCanNeverFitDoesNotShutOutItsConnection) {
  Admission admission(AdmissionLimits(20), absl::InfiniteDuration());
  EXPECT_THAT(Arrive(admission, 1, 1, 1001), Fails(kResourceExhausted));
  EXPECT_THAT(Arrive(admission, 1, 1, 5), IsOk());
}

TEST(AdmissionTest, RandomTrafficIsCountedExactlyAndStaysWithinTheLimits) {
  Admission admission(AdmissionLimits(12));
  std::vector<std::pair<Ticket, size_t>> held;
  std::mt19937 random(1);
  for (int step = 0; step < 5000; ++step) {
    const size_t bytes = random() % 300;
    const size_t action = held.empty() ? 0 : random() % 3;
    const size_t chosen = held.empty() ? 0 : random() % held.size();
    if (action == 0) {
      auto ticket =
          step % 2 == 0 ? admission.Admit(bytes) : Arrive(admission, step % 5, step % 3, bytes);
      if (ticket.ok()) held.emplace_back(*std::move(ticket), bytes);
    } else if (action == 1) {
      if (held[chosen].first.Reserve({random() % 3, bytes, bytes}).ok())
        held[chosen].second = bytes;
    } else {
      held.erase(held.begin() + chosen);
    }
    size_t total = 0;
    for (const auto& entry : held) total += entry.second;
    ASSERT_EQ(admission.load().requests, held.size());
    ASSERT_EQ(admission.load().bytes, total);
    ASSERT_TRUE(held.size() <= 12 && total <= 1000);
  }
  held.clear();
  EXPECT_THAT(Arrive(admission, 9, 0, 1000), IsOk()) << "a queue still counts something";
}

}  // namespace
}  // namespace kiln::test
