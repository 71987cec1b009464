#include "core/engine/borrowed_team.h"

#include <gtest/gtest.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <latch>
#include <new>
#include <optional>
#include <thread>
#include <vector>

#include "absl/synchronization/notification.h"
#include "core/ops/dnnl/primitive_cache.h"
#include "core/ops/parallel.h"

namespace kiln::test {
namespace {

// A scheduler whose clock only the test advances.
class BorrowedTeamTest : public testing::Test {
 protected:
  using Running = Scheduler::Running;
  using Lead = std::function<void(BorrowedTeam&)>;

  void Start(int workers) {
    scheduler.emplace(workers, [this] {
      return Scheduler::Clock::time_point((ticks += ticks_per_reading) * Scheduler::kQuantum);
    });
  }

  // Runs `lead` as a task, and waits for it.
  void RunTask(const Lead& lead) {
    absl::Notification done;
    scheduler->Submit(0, [&](Running& running) {
      {
        BorrowedTeam team(running, spare_bytes);
        lead(team);
      }
      done.Notify();
    });
    done.WaitForNotification();
  }

  // A task of another queue, which keeps its worker until `release`.
  void SubmitOther() {
    scheduler->Submit(1, [this](Running& /*running*/) {
      other_started.Notify();
      release.WaitForNotification();
    });
  }

  void AwaitIdle(int workers) const {
    while (scheduler->idle() != workers) std::this_thread::yield();
  }

  Context ContextOf(BorrowedTeam& team) {
    return {buffers, primitives, 1, {}, [&team] {
              team.Yield();
              return absl::OkStatus();
            }};
  }

  std::atomic<int> ticks = 0;
  int ticks_per_reading = 0;
  std::atomic<size_t> spare_bytes = 1000;
  absl::Notification other_started;
  absl::Notification release;
  BufferPool buffers{0};
  PrimitiveCache primitives{0};
  std::optional<Scheduler> scheduler;
};

TEST_F(BorrowedTeamTest, EveryIdleWorkerJoinsAndIsFreeAgainAfterwards) {
  Start(4);
  RunTask([](BorrowedTeam& team) {
    EXPECT_EQ(team.Enlist(0), 3);
    std::latch together(4);
    std::vector<int> calls(4);
    team.Share(4, [&](int i) {
      ++calls[i];
      together.arrive_and_wait();
    });
    EXPECT_EQ(calls, std::vector<int>(4, 1));
  });
  AwaitIdle(4);
}

TEST_F(BorrowedTeamTest, LeaderWorksAloneWhileTheOtherWorkersAreBusy) {
  Start(2);
  SubmitOther();
  RunTask([](BorrowedTeam& team) {
    EXPECT_EQ(team.Enlist(0), 0);
    team.Share(2, [](int i) { EXPECT_EQ(i, 0); });
  });
  release.Notify();
}

TEST_F(BorrowedTeamTest, ScratchMemoryBoundsTheMembersAndComesBack) {
  Start(8);
  RunTask([&](BorrowedTeam& team) {
    Context context = ContextOf(team);
    Context another = ContextOf(team);
    {
      const Reinforcement some(context, 300);
      EXPECT_EQ(context.threads, 4);
      const Reinforcement none(another, 101);
      EXPECT_EQ(another.threads, 1);
    }
    EXPECT_EQ(context.threads, 1);
    EXPECT_EQ(spare_bytes, 1000);
  });
}

TEST_F(BorrowedTeamTest, MemberLeavesItsPiecesToTheLeaderWhenATaskArrives) {
  Start(2);
  RunTask([&](BorrowedTeam& team) {
    Context context = ContextOf(team);
    const Reinforcement reinforcement(context, 0);
    const std::thread::id leader = std::this_thread::get_id();
    std::vector<int> by_leader(10);
    const auto take = [&](PieceQueue& queue) {
      const bool leads = std::this_thread::get_id() == leader;
      if (leads) other_started.WaitForNotification();
      while (const std::optional<int64_t> piece = queue.Next()) {
        by_leader[*piece] += leads ? 1 : 0;
        if (!leads) SubmitOther();
      }
    };
    EXPECT_TRUE(SharePieces(10, 1e9, context, take).ok());
    EXPECT_EQ(by_leader, (std::vector{1, 1, 1, 1, 1, 0, 1, 1, 1, 1}));
  });
  release.Notify();
}

TEST_F(BorrowedTeamTest, MemberOfAParallelForLeavesAfterASmallPartOfItsShare) {
  Start(2);
  RunTask([&](BorrowedTeam& /*team*/) {
    const std::thread::id leader = std::this_thread::get_id();
    int64_t by_leader = 0;
    ParallelFor(2, 6400, [&](int64_t begin, int64_t end) {
      if (std::this_thread::get_id() != leader) return SubmitOther();
      other_started.WaitForNotification();
      by_leader += end - begin;
    });
    EXPECT_EQ(by_leader, 6300);
  });
  release.Notify();
}

TEST_F(BorrowedTeamTest, TaskDoesNotWaitForAMemberThatNeverYields) {
  Start(2);
  RunTask([&](BorrowedTeam& team) {
    team.Share(2, [&](int i) {
      if (i == 1) SubmitOther();
      other_started.WaitForNotification();
    });
  });
  release.Notify();
}

TEST_F(BorrowedTeamTest, MemberInsideAPieceGivesUpItsWorkerAndFinishesOnTheLeaders) {
  Start(2);
  RunTask([&](BorrowedTeam& team) {
    std::atomic<bool> leader_done = false;
    bool member_done = false;
    team.Share(2, [&](int i) {
      if (i == 0) {
        other_started.WaitForNotification();
        leader_done = true;
        return;
      }
      SubmitOther();
      team.Yield();
      EXPECT_TRUE(leader_done);
      member_done = true;
    });
    EXPECT_TRUE(member_done);
  });
  release.Notify();
  ticks += 3;
  AwaitIdle(2);
}

TEST_F(BorrowedTeamTest, MemberOnTheLeadersWorkerIsPausedAsTheLeaderWouldBe) {
  Start(2);
  RunTask([&](BorrowedTeam& team) {
    team.Share(2, [&](int i) {
      if (i == 0) return other_started.WaitForNotification();
      SubmitOther();
      team.Yield();
      bool third_ran = false;
      scheduler->Submit(2, [&](Running& /*running*/) { third_ran = true; });
      ++ticks;
      team.Yield();
      EXPECT_TRUE(third_ran);
    });
  });
  release.Notify();
}

TEST_F(BorrowedTeamTest, StoppedMemberGoesOnOnceAWorkerIsIdleAgain) {
  Start(2);
  RunTask([&](BorrowedTeam& team) {
    std::atomic<bool> resumed = false;
    team.Share(2, [&](int i) {
      if (i == 0) {
        other_started.WaitForNotification();
        release.Notify();
        ticks += 3;
        while (!resumed) team.Yield();
        return;
      }
      SubmitOther();
      team.Yield();
      resumed = true;
    });
  });
  AwaitIdle(2);
}

TEST_F(BorrowedTeamTest, AfterARecallOneWorkerIsKeptForTheNextTaskForAWhile) {
  Start(2);
  RunTask([&](BorrowedTeam& team) {
    team.Share(2, [&](int i) { i == 0 ? other_started.WaitForNotification() : SubmitOther(); });
    release.Notify();
    while (scheduler->recalling()) std::this_thread::yield();
    while (!scheduler->TryRunHere(nullptr, [](Running& /*running*/) {})) std::this_thread::yield();
    EXPECT_EQ(team.Enlist(0), 0);
    ticks += 3;
    EXPECT_EQ(team.Enlist(0), 1);
  });
}

TEST_F(BorrowedTeamTest, MembersExceptionReachesTheLeaderOnce) {
  Start(2);
  RunTask([](BorrowedTeam& team) {
    std::latch together(2);
    const auto fail = [&](int i) {
      together.arrive_and_wait();
      if (i == 1) throw std::bad_alloc();
    };
    EXPECT_THROW(team.Share(2, fail), std::bad_alloc);
    EXPECT_NO_THROW(team.Share(2, [](int /*i*/) {}));
  });
}

TEST_F(BorrowedTeamTest, CancellationThatAMemberSeesIsTheResult) {
  Start(2);
  RunTask([&](BorrowedTeam& /*team*/) {
    const std::thread::id leader = std::this_thread::get_id();
    absl::Notification cancelled;
    const Context context{buffers, primitives, 2, {}, [&] {
                            if (std::this_thread::get_id() == leader) {
                              cancelled.WaitForNotification();
                              return absl::OkStatus();
                            }
                            cancelled.Notify();
                            return absl::CancelledError();
                          }};
    EXPECT_TRUE(absl::IsCancelled(ShareStretches(1, 8, 1e9, context, [](int64_t, Interval) {})));
  });
}

TEST_F(BorrowedTeamTest, WorkInsideSharedWorkStaysOnItsThread) {
  Start(4);
  RunTask([](BorrowedTeam& team) {
    std::latch together(2);
    team.Share(2, [&](int /*i*/) {
      together.arrive_and_wait();
      int64_t units = 0;
      ParallelFor(3, 1000, [&, thread = std::this_thread::get_id()](int64_t begin, int64_t end) {
        EXPECT_EQ(std::this_thread::get_id(), thread);
        units += end - begin;
      });
      EXPECT_EQ(units, 1000);
    });
  });
}

TEST_F(BorrowedTeamTest, UnderLoadEachUnitIsDoneOnceAndOnlyRecalledMembersExceedTheWorkers) {
  // Every quantum has ended by the next reading of the clock.
  ticks_per_reading = 1;
  Start(3);
  std::atomic<int> running = 0;
  const auto lead = [&](BorrowedTeam& team) {
    Context context = ContextOf(team);
    for (const int64_t count : {1, 3, 200, 1001}) {
      const Reinforcement reinforcement(context, 400);
      std::vector<int> visits(count);
      ParallelFor(context.threads, count, [&](int64_t begin, int64_t end) {
        team.Yield();
        EXPECT_LE(++running, 3 + 2);
        std::this_thread::yield();
        for (; begin < end; ++begin) ++visits[begin];
        --running;
      });
      EXPECT_EQ(visits, std::vector<int>(count, 1));
    }
  };
  {
    std::vector<std::jthread> callers(3);
    for (int i = 0; std::jthread& caller : callers) {
      caller = std::jthread([&, runs = 20 * ++i] {
        for (int run = 0; run < runs; ++run) RunTask(lead);
      });
    }
  }
  AwaitIdle(3);
  EXPECT_EQ(spare_bytes, 1000);
}

}  // namespace
}  // namespace kiln::test
